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
		// If the scheduler granted too few GPUs, the workers share those rather than use GPUs that were not granted.
		if count <= len(offered) || (found.Granted && len(offered) > 0) {
			ids = append(ids, offered[(place*count+i)%len(offered)])
		} else {
			ids = append(ids, strconv.Itoa(i))
		}
	}
	return ids
}

// accelerators maps a pool's list of GPUs to those that were granted. If the list names any other GPU, only its length
// is used. If it is longer than the granted GPUs, neighbouring entries share a GPU, as in Parsl.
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

// modelOf returns the value of the gpu label for some GPUs. Placement does not tell one worker's GPUs apart, so GPUs of
// different models get the label "mixed".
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
