package core

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/task"
)

func setupNotice(pool, failure string) string {
	return fmt.Sprintf("the setup of pool %s failed at %s, and tasks run without what that was to give them; `sortie doctor --site FILE` shows its output", pool, failure)
}

// Notices names the workers and hosts that are set aside or down, the pools that are paused or stalled,
// and those whose last block had a command of its setup fail.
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
	for _, p := range s.sitePools() {
		if failure := s.Pools[p.Name].SetupFailure; failure != "" {
			notices = append(notices, setupNotice(p.Name, failure))
		}
		for _, host := range p.Hosts {
			if wait := s.backOffs[[2]string{p.Name, host}]; wait != nil && !s.Pools[p.Name].Paused {
				notices = append(notices, fmt.Sprintf("pool %s does without %s, and tries it again while there is work: %s", p.Name, host, wait.reason))
			}
		}
	}
	return notices
}

// noteSetup warns a job whose task goes to a worker with a failed setup.
func (j *job) noteSetup(w *worker) {
	if w.SetupFailure == "" {
		return
	}
	if text := setupNotice(w.Size.Pool, w.SetupFailure); !slices.Contains(j.badSetups, text) {
		j.badSetups = append(j.badSetups, text)
	}
}

// mostDoubts bounds the doubtful tasks that a job names.
const mostDoubts = 10

func (s *State) jobNotices(j *job) []string {
	notices := slices.Clone(j.badSetups)
	for _, o := range j.Doubted[:min(len(j.Doubted), mostDoubts)] {
		notices = append(notices, fmt.Sprintf("task %s is done, but an earlier attempt of it was not seen to end, "+
			"and may have written to its results too; to be sure of them, delete them and run it again",
			s.TaskName(task.ID{Job: j.ID, Ordinal: o})))
	}
	if len(j.Doubted) > mostDoubts {
		notices = append(notices, fmt.Sprintf("the same holds for more tasks, as `sortie tasks %d` shows", j.ID))
	}
	if j.restarted != "" && !j.over() {
		notices = append(notices, j.restarted)
	}
	return notices
}
