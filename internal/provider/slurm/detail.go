package slurm

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// detail is what only the controller knows about a job. The environment says what was requested, but not how
// the GPUs were spread over the nodes.
type detail struct {
	groups []nodeGroup
	memory []string // K=V, for [Granted]
}

// nodeGroup is a set of nodes that were given the same resources.
type nodeGroup struct {
	hostlist string
	gpus     int // on each
}

// parseDetail reads one job's record in the output of `scontrol --details show job`.
func parseDetail(output, jobID string) (d detail) {
	ours := false
	for line := range strings.Lines(output) {
		words := strings.Fields(line)
		if len(words) == 0 {
			continue
		}
		key, value, _ := strings.Cut(words[0], "=")
		switch {
		case key == "JobId":
			ours = value == jobID
		case !ours:
		case key == "Nodes":
			d.groups = append(d.groups, nodeGroup{hostlist: value, gpus: countGPUs(line)})
		case key == "MinCPUsNode" && len(words) > 1:
			key, value, _ = strings.Cut(words[1], "=")
			d.addMemory(map[string]string{"MinMemoryNode": memPerNode, "MinMemoryCPU": memPerCPU}[key], value)
		case key == "MemPerTres":
			d.addMemory(memPerGPU, value[strings.LastIndexAny(value, ":=")+1:])
		}
	}
	return d
}

// addMemory takes a size in MiB, or with a unit, as in 1.50G.
func (d *detail) addMemory(name, size string) {
	digits := strings.TrimRight(size, "MGT")
	amount, _ := strconv.ParseFloat(digits, 64)
	mib := int64(amount * map[string]float64{"": 1, "M": 1, "G": 1 << 10, "T": 1 << 20}[size[len(digits):]])
	if name != "" && mib > 0 {
		d.memory = append(d.memory, fmt.Sprintf("%s%s=%d", ownPrefix, name, mib))
	}
}

// countGPUs adds up a list such as GRES=gpu:a100:2(IDX:0,3),gpu:v100:1(IDX:4),nvme(CNT:9).
func countGPUs(line string) (total int) {
	for _, match := range regexp.MustCompile(`[=,]gpu:(?:[^:,]+:)?(\d+)\(IDX`).FindAllStringSubmatch(line, -1) {
		total += int(number(match[1]))
	}
	return total
}
