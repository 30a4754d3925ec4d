package pbs

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/system/environ"
	"github.com/sortie-hpc/sortie/internal/system/lazy"
)

// Allocation is the PBS or Torque job that this process runs in.
type Allocation struct {
	id    string
	hosts []string // each host once, starting with the host that runs the script
	cpus  []int    // on each host; 0 means all of its cores
	end   time.Time

	repeats bool // the node file names a host more than once
	torque  bool
}

// Current finds the allocation in a job's environment. A sortie task has the job's id but no
// node file, because the task was not given the whole job.
func Current(getenv func(string) string) (provider.Allocation, error) {
	id, path := getenv("PBS_JOBID"), getenv("PBS_NODEFILE")
	if id == "" || path == "" {
		return nil, nil
	}
	text, _ := os.ReadFile(path)
	lines := strings.Fields(string(text))
	if len(lines) == 0 {
		return nil, fmt.Errorf("PBS_NODEFILE=%q lists no hosts here; "+
			"run on the first node of job %s, or unset it to run without PBS", path, id)
	}
	a := &Allocation{id: id, torque: getenv("PBS_NUM_NODES") != ""}
	counts := map[string]int{}
	for _, host := range lines {
		counts[host]++
		if counts[host] == 1 {
			a.hosts = append(a.hosts, host)
		}
	}
	// A line stands for one core, or for an MPI rank with NCPUS threads. Neither count exceeds the true share.
	for _, host := range a.hosts {
		a.cpus = append(a.cpus, max(counts[host], number(getenv("NCPUS"))))
	}
	a.repeats = len(lines) > len(a.hosts)
	return a, nil
}

// Job implements [provider.Allocation].
func (a *Allocation) Job() provider.Job { return provider.Job{ID: a.id, Nodes: len(a.hosts)} }

// Hosts implements [provider.Allocation].
func (a *Allocation) Hosts(context.Context) ([]string, error) { return a.hosts, nil }

// End asks the PBS server for the job's end, and learns each host's exact share from the same answer.
// If no answer comes in a few seconds, the allocation stays as it was.
func (a *Allocation) End(ctx context.Context) time.Time {
	ctx, cancel := provider.Briefly(ctx)
	defer cancel()
	reply, _ := provider.Command{Argv: []string{"qstat", "-f", a.id}, Env: append(os.Environ(), "TZ=UTC")}.Run(ctx)
	if jobs := parseText(reply.Stdout); len(jobs) == 1 {
		a.learn(jobs[0])
	}
	return a.end
}

// execChunk matches one part of PBS's exec_host, as in node01/0*2.
var execChunk = lazy.Regexp(`([^+/]+)/\d+(?:\*(\d+))?`)

func (a *Allocation) learn(j job) {
	start, err := time.Parse(time.ANSIC, j["stime"]+j["start_time"])
	if limit := provider.Clock(j["Resource_List.walltime"]); err == nil && limit > 0 {
		a.end = start.Add(limit)
	}
	if strings.Contains(j["Resource_List.place"], "excl") || j["node_exclusive"] == "True" {
		clear(a.cpus)
		return
	}
	if a.torque { // Torque's node file has a line for each core, so the counts are exact already
		return
	}
	cpus := map[string]int{}
	for _, chunk := range execChunk().FindAllStringSubmatch(j["exec_host"], -1) {
		cpus[provider.ShortName(chunk[1])] += max(number(chunk[2]), 1)
	}
	for i, host := range a.hosts {
		a.cpus[i] = max(a.cpus[i], cpus[provider.ShortName(host)])
	}
}

// cpusVariable tells a worker how many of its node's cores the job has.
const cpusVariable = "SORTIE_PBS_CPUS"

// Granted returns the share of the node that this process runs on.
func Granted(getenv func(string) string) (provider.Grant, bool) {
	for _, name := range []string{cpusVariable, "NCPUS", "PBS_NUM_PPN"} {
		if id, cpus := getenv("PBS_JOBID"), getenv(name); id != "" && cpus != "" {
			return provider.Grant{JobID: id, CPUs: number(cpus)}, true
		}
	}
	return provider.Grant{}, false
}

// HostVariables picks, from a worker's environment, the PBS variables that its tasks keep. If a task also had
// PBS_NODEFILE or PBS_ENVIRONMENT, its MPI would take the whole job for its own.
func HostVariables(env []string) []string {
	return slices.DeleteFunc(slices.Clone(env), func(entry string) bool {
		return !environ.HasAnyPrefix(entry, []string{"PBS_JOBID=", "PBS_CONF_FILE=", "PBS_DEFAULT=", "PBS_SERVER="})
	})
}

// number returns 0 for text that is not a count.
func number(text string) int {
	n, _ := strconv.Atoi(text)
	return max(n, 0)
}
