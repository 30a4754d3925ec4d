package hardware

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/system/disk"
)

const (
	orderVariable = "CUDA_DEVICE_ORDER"
	busOrder      = "PCI_BUS_ID"
	speedOrder    = "FASTEST_FIRST"
	// listTimeout allows for a driver that is not kept loaded, which takes a second or so for each card.
	listTimeout = 15 * time.Second
)

// nvidia numbers the cards that can be opened as CUDA does in bus order: from 0, whichever ones a
// cgroup or a container hides.
func (h host) nvidia() Graphics {
	files := h.glob("dev/nvidia[0-9]*")
	if len(files) == 0 {
		return Graphics{}
	}
	g := Graphics{Vendor: NVIDIA, Numbering: []string{orderVariable + "=" + busOrder}}
	files = slices.DeleteFunc(files, func(file string) bool { return !h.canOpen(file) })
	var divided []int
	for _, file := range h.glob("proc/driver/nvidia/gpus/*/information") {
		text := h.read(file)
		minor := entry(text, "Device Minor")
		if !slices.Contains(files, "dev/nvidia"+minor) || entry(text, "GPU Excluded") == "Yes" {
			continue
		}
		if len(h.glob("proc/driver/nvidia/capabilities/gpu"+minor+"/mig/gi*")) > 0 {
			divided = append(divided, len(g.Devices))
		}
		g.Devices = append(g.Devices, Device{
			ID: strconv.Itoa(len(g.Devices)), Model: nvidiaModel(entry(text, "Model")),
			aliases: []string{entry(text, "GPU UUID")},
			NUMA:    h.numaOf("sys/bus/pci/devices/" + path.Base(path.Dir(file))),
		})
	}
	if g.Devices == nil { // some sandboxes pass the devices alone
		for id := range files {
			g.Devices = append(g.Devices, Device{ID: strconv.Itoa(id), NUMA: -1})
		}
	}
	if h.numbersBySpeed(g.Devices) {
		g.Devices, g.Numbering = nil, []string{orderVariable + "=" + speedOrder}
	} else if divided != nil || h.containerHasMIG() {
		h.divide(&g, divided)
	}
	return h.granted(g, cudaVariable)
}

// numbersBySpeed reports whether the user's own CUDA_VISIBLE_DEVICES numbers cards of different models in CUDA's
// default order, fastest first. No file tells that order.
func (h host) numbersBySpeed(cards []Device) bool {
	list, _ := h.lookupEnv(cudaVariable)
	order, _ := h.lookupEnv(orderVariable)
	_, bySlurm := h.lookupEnv("SLURM_JOB_ID")
	return list != "" && !strings.Contains(list, "-") && order != busOrder && !bySlurm &&
		slices.ContainsFunc(cards, func(card Device) bool { return card.Model != cards[0].Model })
}

// containerHasMIG looks for the device of an instance, as a container hides /proc's list of them.
// The first three such devices are for managing MIG.
func (h host) containerHasMIG() bool {
	isInstance := func(file string) bool { return number(strings.TrimPrefix(path.Base(file), "nvidia-cap")) > 2 }
	return !h.exists("proc/driver/nvidia/capabilities/mig/config") &&
		slices.ContainsFunc(h.glob("dev/nvidia-caps/nvidia-cap*"), isInstance)
}

// divide replaces the cards that are divided by their MIG instances, whose UUIDs only nvidia-smi tells.
func (h host) divide(g *Graphics, divided []int) {
	cards := g.Devices
	g.Devices = nil
	list, err := h.listNVIDIA()
	if err != nil {
		g.Warning = fmt.Sprintf("`nvidia-smi -L` did not list the MIG instances (%v); "+
			"put it on PATH, or name their UUIDs in %s", err, cudaVariable)
		for i, card := range cards {
			if divided != nil && !slices.Contains(divided, i) {
				g.Devices = append(g.Devices, byUUID(card))
			}
		}
		return
	}
	var card Device
	deviceLine := regexp.MustCompile(`(?m)^\s*(?:GPU (\d+): (.*)|MIG (\S+).*) \(UUID: (\S+)\)`)
	for _, line := range deviceLine.FindAllStringSubmatch(list, -1) {
		index, name, profile, uuid := line[1], line[2], line[3], line[4]
		if index != "" {
			card = Device{ID: index, Model: nvidiaModel(name), NUMA: -1, aliases: []string{uuid}}
			if known := named(cards, uuid); known != nil {
				card = known[0]
			}
			g.Devices = append(g.Devices, byUUID(card))
			continue
		}
		g.Devices = slices.DeleteFunc(g.Devices, func(d Device) bool { return slices.Contains(card.aliases, d.ID) })
		g.Devices = append(g.Devices, Device{
			ID: uuid, Model: card.Model + "-" + profile, NUMA: card.NUMA,
			whole: append([]string{card.ID}, card.aliases...),
		})
	}
}

// byUUID names a card by its UUID. Beside MIG instances, CUDA and nvidia-smi number the cards differently.
func byUUID(card Device) Device {
	card.ID, card.aliases = card.aliases[0], []string{card.ID}
	return card
}

// listNVIDIA does not wait for nvidia-smi past its deadline, as a sick driver makes it unkillable.
func listNVIDIA() (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), listTimeout)
	defer cancel()
	var list []byte
	var err error
	run := func() { list, err = exec.CommandContext(ctx, "nvidia-smi", "-L").Output() }
	if !disk.Finishes(listTimeout, run) || ctx.Err() != nil {
		return "", fmt.Errorf("no answer in %s", listTimeout)
	}
	return string(list), err
}

// entry returns the value on a line such as "Model:   Tesla T4".
func entry(text, name string) string {
	for line := range strings.Lines(text) {
		if value, found := strings.CutPrefix(line, name+":"); found {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// nvidiaModel makes a100 of "NVIDIA A100-SXM4-40GB", and rtx-4090 of "NVIDIA GeForce RTX 4090".
func nvidiaModel(name string) string {
	words := strings.FieldsFunc(strings.ToLower(name), func(r rune) bool { return strings.ContainsRune(" -,=()", r) })
	words = slices.DeleteFunc(words, func(word string) bool {
		return slices.Contains([]string{"nvidia", "tesla", "geforce", "quadro", "generation", "unknown"}, word)
	})
	if len(words) > 0 && strings.ContainsAny(words[0], "0123456789") {
		return words[0]
	}
	return strings.Join(words, "-")
}

// tegraModels names the boards by their chip.
var tegraModels = map[string]string{"210": "nano", "186": "tx2", "194": "xavier", "234": "orin", "264": "thor"}

// jetson finds a board's one GPU, which is on no bus, and which only newer systems show to nvidia-smi.
func (h host) jetson() Graphics {
	_, chip, tegra := strings.Cut(h.read("proc/device-tree/compatible"), "nvidia,tegra")
	files := []string{"dev/nvhost-ctrl-gpu", "dev/nvgpu/igpu0/ctrl"} // all that a container may show
	if tegra || h.exists("etc/nv_tegra_release") || strings.HasPrefix(h.read("sys/devices/soc0/family"), "Tegra") {
		if !slices.ContainsFunc(files, h.exists) {
			files = []string{"dev/nvidia0"} // Thor has the desktop's driver
		}
	}
	if !slices.ContainsFunc(files, h.exists) {
		return Graphics{}
	}
	if !slices.ContainsFunc(files, h.canOpen) {
		return Graphics{Vendor: Jetson, Warning: "this user may not open the board's GPU; add it to the group video"}
	}
	model := cmp.Or(tegraModels[chip[:min(len(chip), 3)]], "jetson")
	if strings.Contains(h.read("proc/device-tree/model"), "TX1") {
		model = "tx1"
	}
	return h.granted(Graphics{Vendor: Jetson, Devices: []Device{{ID: "0", Model: model, NUMA: -1}}}, cudaVariable)
}
