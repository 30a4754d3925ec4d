package node

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/sortie-hpc/sortie/internal/system/hardware"
)

// gpusFor lists the ids of the GPUs of one of the workers that divide a machine.
func gpusFor(found *hardware.Node, request Request, place int) (ids []string) {
	offered, count := found.GPUs, len(found.GPUs)/max(request.Sharing, 1)
	if request.GPUs != nil {
		count = *request.GPUs
	}
	if listed := request.placing.Accelerators; len(listed) > 0 {
		offered, count = accelerators(found, listed), len(listed)
	}
	if found.Granted && len(found.GPUs) == 0 && len(found.Devices) > 0 {
		return nil // the node's are all someone else's
	}
	for i := range count {
		// Workers share the granted ones sooner than take others.
		if count <= len(offered) || (found.Granted && len(offered) > 0) {
			ids = append(ids, offered[(place*count+i)%len(offered)])
		} else {
			ids = append(ids, strconv.Itoa(i))
		}
	}
	return ids
}

// accelerators reads a pool's list within what was granted. A list that names anything else counts
// only by its length, and one that is longer than the GPUs puts neighbours on the same one, as Parsl does.
func accelerators(found *hardware.Node, listed []string) []string {
	if len(found.GPUs) == 0 {
		return listed
	}
	ids, allGranted := make([]string, len(listed)), true
	for i, name := range listed {
		id, granted := found.Resolve(name)
		ids[i], allGranted = id, allGranted && granted
	}
	for i := 0; !allGranted && i < len(ids); i++ {
		ids[i] = found.GPUs[i*len(found.GPUs)/max(len(listed), len(found.GPUs))]
	}
	return ids
}

// modelOf is the label of some GPUs. Placement does not tell one worker's apart, so unlike ones promise no model.
func modelOf(found *hardware.Node, ids []string) string {
	if len(ids) == 0 {
		return ""
	}
	model := found.Device(ids[0]).Model
	if slices.ContainsFunc(ids, func(id string) bool { return cmp.Or(found.Device(id).Model, model) != model }) {
		return "mixed"
	}
	return model
}
