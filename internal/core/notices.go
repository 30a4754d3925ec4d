package core

import (
	"fmt"
	"strings"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Notices names the workers and hosts that are set aside or down, and the pools that are paused or stalled.
func (s *State) Notices() (notices []string) {
	for _, w := range someInOrder(s.Workers, func(w *worker) bool { return w.aside != nil && w.connected && !w.leaving }) {
		notices = append(notices, fmt.Sprintf("worker %d on %s is set aside: %s", w.ID, w.Host, w.aside.reason))
	}
	if hosts := s.shunnedHosts(); hosts != nil {
		notices = append(notices, fmt.Sprintf("new Slurm blocks leave out %s, where workers were set aside; `sortie resume` lifts that", strings.Join(hosts, ", ")))
	}
	for _, p := range someInOrder(s.Pools, func(p *pool) bool { return p.Paused }) {
		notices = append(notices, fmt.Sprintf("pool %s is paused, as a block failed: %s", p.Name, p.Reason))
	}
	notices = append(notices, s.stallNotices()...)
	notices = append(notices, s.unkillableNotices()...)
	for _, p := range s.sitePools() {
		for _, host := range p.Hosts {
			if wait := s.backOffs[[2]string{p.Name, host}]; wait != nil && !s.Pools[p.Name].Paused {
				notices = append(notices, fmt.Sprintf("pool %s does without %s, and tries it again while there is work: %s", p.Name, host, wait.reason))
			}
		}
	}
	return notices
}

// ulimitNotice speaks of the first of some workers whose limits leave cores unused, or is "".
func ulimitNotice(workers map[placement.WorkerID]*worker) string {
	limited := someInOrder(workers, func(w *worker) bool { return w.Size.MaxProcesses > 0 })
	if len(limited) == 0 {
		return ""
	}
	return limited[0].describeUlimit()
}

func (w *worker) describeUlimit() string {
	return fmt.Sprintf("`%s` on %s has room for only %s at once; start sortie where it is higher to use all %d cores",
		w.Size.Ulimit, w.Host, task.Plural(w.Size.MaxProcesses, "task"), w.Size.CPUs)
}

// noteUlimit tells a job whose task goes to a worker that cannot run all its tasks at once for a ulimit.
func (j *job) noteUlimit(w *worker) {
	if limit := w.Size.MaxProcesses; limit > 0 && j.ulimit == "" && j.unfinished() > limit {
		j.ulimit = w.describeUlimit()
	}
}

// mostDoubts bounds the doubtful tasks that a job names.
const mostDoubts = 10

func (s *State) jobNotices(j *job) (notices []string) {
	for _, o := range j.Doubted[:min(len(j.Doubted), mostDoubts)] {
		notices = append(notices, fmt.Sprintf("task %s is done, but an earlier attempt of it was not seen to end, "+
			"and may have written to its results too; to be sure of them, delete them and run it again",
			s.TaskName(task.ID{Job: j.ID, Ordinal: o})))
	}
	if len(j.Doubted) > mostDoubts {
		notices = append(notices, fmt.Sprintf("the same holds for more tasks, as `sortie tasks %d` shows", j.ID))
	}
	// A job that has no running task says so in its reason, which its client prints.
	if why := s.whyDeadlocked(j); why.reason != "" && j.slots > 0 {
		notices = append(notices, why.reason+"; "+why.advice)
	}
	if j.ulimit != "" {
		notices = append(notices, j.ulimit)
	}
	if j.restarted != "" && !j.over() {
		notices = append(notices, j.restarted)
	}
	return notices
}
