// Package hardware finds out how much of a node this process may use. Start with [Detect].
//
// Detection runs at every start, so it reads small files, and starts nvidia-smi only for a card that is
// divided by MIG. A limit that cannot be read is taken to be absent.
package hardware

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Node is this process's share of its machine.
type Node struct {
	CPUs   int           // the size of Mask, capped by the cgroup's quota rounded up
	Mask   []int         // the ids in the affinity mask, ascending
	Online int           // how many CPUs the whole machine has
	Mem    int64         // bytes: the machine's, capped by the cgroup
	Places map[int]Place // by CPU id
	Graphics
}

// host is what detection sees of the system. Paths have no leading slash.
type host struct {
	files      fs.FS
	lookupEnv  func(name string) (string, bool)
	canOpen    func(device string) bool
	listNVIDIA func() (string, error)
}

// Detect measures the node that this process runs on. It may use os/exec, so call it before there is a reaper.
func Detect() (Node, error) { return onThisHost(host.detect) }

// Measure is the part of [Detect] that finds CPUs, Mask and Mem.
func Measure() (Node, error) { return onThisHost(host.measure) }

func onThisHost(find func(h host, mask []int) (Node, error)) (Node, error) {
	mask, err := Affinity()
	if err != nil {
		return Node{}, fmt.Errorf("cannot tell which cores this process may use: %w; "+
			"allow sched_getaffinity in its sandbox", err)
	}
	// access(2) obeys a device cgroup as open(2) does, but does not wake the GPU.
	canOpen := func(device string) bool { return unix.Access("/"+device, unix.R_OK|unix.W_OK) == nil }
	return find(host{files: os.DirFS("/"), lookupEnv: os.LookupEnv, canOpen: canOpen, listNVIDIA: listNVIDIA}, mask)
}

func (h host) detect(mask []int) (Node, error) {
	node, err := h.measure(mask)
	if err == nil {
		node.Places, node.Graphics = h.places(node.Mask), h.graphics()
		node.Online = len(parseCPUList(h.read(onlineFile)))
	}
	return node, err
}

func (h host) measure(mask []int) (Node, error) {
	kib := field(h.read("proc/meminfo"), "MemTotal:")
	if kib <= 0 {
		return Node{}, errors.New("cannot read the size of memory from /proc/meminfo; mount /proc")
	}
	mask = h.online(mask)
	node := Node{CPUs: len(mask), Mask: mask, Mem: kib << 10}
	h.capByCgroups(&node)
	return node, nil
}

// The kernel refuses a set with fewer bits than its own, and no build has as many as this.
const mostCPUs = 1 << 16

// Affinity lists the CPUs that this process may use. It asks about the main thread, because another thread may be
// bound to a task's cores while it starts that task.
func Affinity() ([]int, error) {
	set := unix.NewCPUSet(mostCPUs)
	if err := unix.SchedGetaffinityDynamic(os.Getpid(), set); err != nil {
		return nil, err
	}
	var mask []int
	for cpu, count := 0, set.Count(); len(mask) < count; cpu++ {
		if set.IsSet(cpu) {
			mask = append(mask, cpu)
		}
	}
	return mask, nil
}

// read returns a file's trimmed text, or nothing.
func (h host) read(path string) string {
	data, _ := fs.ReadFile(h.files, path)
	return strings.TrimSpace(string(data))
}

// field returns the number that follows a name at the start of a line, or 0.
func field(text, name string) int64 {
	for line := range strings.Lines(text) {
		if words := strings.Fields(line); len(words) > 1 && words[0] == name {
			return number(words[1])
		}
	}
	return 0
}

// number returns 0 for text that is not one, such as a cgroup's "max".
func number(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}
