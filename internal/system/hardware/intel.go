package hardware

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/sortie-hpc/sortie/internal/system/environ"
)

const (
	hierarchyVariable = "ZE_FLAT_DEVICE_HIERARCHY"
	busOrderSetting   = "ZE_ENABLE_PCI_ID_DEVICE_ORDER=1"
	// builtInSlot is where a CPU's own graphics always sit.
	builtInSlot = "0000:00:02.0"
)

var intelModels = map[string]string{"0x0bd5": "max-1550", "0x0bd6": "max-1550", "0x0bda": "max-1100"}

// intel counts each tile as a GPU, and names it as Level Zero does under the hierarchy in force:
// 3 if that is FLAT, and 1.1 if COMPOSITE. A CPU's own graphics count only if the mask names them.
func (h host) intel() Graphics {
	mask, masked := h.lookupEnv(zeVariable)
	hierarchy, _ := h.lookupEnv(hierarchyVariable)
	if strings.Contains(mask, ".") {
		hierarchy = "COMPOSITE"
	}
	hierarchy = cmp.Or(hierarchy, "FLAT")
	var g Graphics
	slots := map[string]string{}
	var cards []string
	for _, file := range h.glob("sys/class/drm/card*/device/vendor") {
		card := path.Dir(path.Dir(file))
		if strings.Contains(path.Base(card), "-") || h.read(file) != "0x8086" { // card0-DP-1 is a socket
			continue
		}
		_, slot, _ := strings.Cut(h.read(card+"/device/uevent"), "PCI_SLOT_NAME=")
		slots[card], _, _ = strings.Cut(slot, "\n")
		if masked || slots[card] != builtInSlot {
			g.Vendor = Intel
		}
		denied := func(render string) bool { return !h.canOpen("dev/dri/" + path.Base(render)) }
		if slots[card] != builtInSlot && !slices.ContainsFunc(h.glob(card+"/device/drm/renderD*"), denied) {
			cards = append(cards, card)
		}
	}
	if g.Vendor == "" {
		return g
	}
	slices.SortStableFunc(cards, func(a, b string) int { return strings.Compare(slots[a], slots[b]) })
	for index, card := range cards {
		product := h.read(card + "/device/device")
		tiles := max(len(h.glob(card+"/device/tile[0-9]*")), len(h.glob(card+"/gt/gt[0-9]*")), 1) // by xe, or by i915
		for tile := range tiles {
			dotted := fmt.Sprint(index, ".", tile)
			device := Device{
				ID: strconv.Itoa(len(g.Devices)), aliases: []string{dotted}, NUMA: h.numaOf(card + "/device"),
				Model: cmp.Or(intelModels[product], strings.Replace(product, "0x", "intel-", 1)),
			}
			device.flatID, device.compositeID = device.ID, strconv.Itoa(index)
			if tiles > 1 {
				device.compositeID = dotted
			}
			if hierarchy == "COMPOSITE" && tiles > 1 {
				device.ID, device.whole = dotted, []string{strconv.Itoa(index)}
			}
			g.Devices = append(g.Devices, device)
		}
	}
	g.Numbering = []string{hierarchyVariable + "=" + hierarchy, busOrderSetting}
	return h.granted(g, zeVariable)
}

// levelZeroEnv names some devices under the hierarchy that the task's environment has chosen, if it has.
// A mask that was written for another hierarchy would show the task other tiles, or none.
func (g *Graphics) levelZeroEnv(ids []string, layers [][]string) []string {
	own := append([]string{zeVariable + "=" + strings.Join(distinct(ids), ",")}, g.Numbering...)
	hierarchy := environ.Get(slices.Concat(layers...), hierarchyVariable)
	if hierarchy == "" {
		return own
	}
	var names []string
	for id := range strings.SplitSeq(strings.Join(ids, ","), ",") {
		device := g.Device(id)
		switch {
		case device.flatID == "": // the files do not know it, so its name cannot be translated
			return own
		case hierarchy == "COMPOSITE":
			names = append(names, device.compositeID)
		default:
			names = append(names, device.flatID)
		}
	}
	return []string{
		zeVariable + "=" + strings.Join(distinct(names), ","), hierarchyVariable + "=" + hierarchy, busOrderSetting,
	}
}
