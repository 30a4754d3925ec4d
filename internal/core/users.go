package core

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// A user of a service is a task that waits for it. It starts only while the service is ready, so
// unlike other tasks it can go back from ready to blocked.

// usesServices reports whether a step's tasks wait for any service.
func (s *State) usesServices(j *job, step *task.Step) bool {
	return slices.ContainsFunc(j.Spec.After, func(id task.JobID) bool { return s.Jobs[id] != nil && s.Jobs[id].standsAlone() }) ||
		(len(j.Services) > 0 && j.waitsForOwnService(step))
}

func (j *job) waitsForOwnService(step *task.Step) bool {
	return slices.ContainsFunc(slices.Concat(step.After, step.AfterEach), func(position int) bool {
		earlier := j.Steps[position]
		return earlier.Service || (j.steps[position].total == 0 && j.waitsForOwnService(earlier))
	})
}

// reviewUsers lists for review the tasks that may wait for a job's services.
func (s *State) reviewUsers(j *job) {
	for _, b := range j.Batches {
		if j.waitsForOwnService(j.Steps[b.Step]) {
			s.toReview = append(s.toReview, stretch{j, b, b.First, b.Count})
		}
	}
	if j.standsAlone() {
		for _, dependent := range j.dependents {
			s.reviewJob(dependent)
		}
	}
}

// verdictOnServices judges a row of a job's tasks, which are services.
func (j *job) verdictOnServices(first, count int) phase {
	verdict := ready
	for o := task.Ordinal(first); int(o) < first+count; o++ {
		if p := j.Phases[o]; final(p) && p != done {
			return skipped
		} else if j.Services[o].Endpoint == nil {
			verdict = blocked
		}
	}
	return verdict
}

// serviceVariables tells a task where the services that it waits for are now.
func (s *State) serviceVariables(j *job, b *batch, o task.Ordinal) (env []string) {
	addresses := map[string][]string{}
	add := func(owner *job, first, count int) {
		for o := task.Ordinal(first); int(o) < first+count; o++ {
			v := owner.Services[o]
			if v == nil {
				return
			} else if v.Endpoint == nil {
				continue
			}
			addresses[protocol.ServiceVariable] = append(addresses[protocol.ServiceVariable], v.Endpoint.Address())
			if name := cmp.Or(owner.Steps[owner.batchOf(o).Step].Name, owner.Spec.Name); name != "" {
				name = protocol.ServiceVariable + "_" + strings.Map(inVariable, strings.ToUpper(name))
				addresses[name] = append(addresses[name], v.Endpoint.Address())
			}
		}
	}
	for _, id := range j.Spec.After {
		if earlier := s.Jobs[id]; earlier != nil && earlier.standsAlone() {
			add(earlier, 0, len(earlier.Phases))
		}
	}
	for _, position := range j.Steps[b.Step].After {
		for _, theirs := range j.steps[position].batches {
			add(j, theirs.First, theirs.Count)
		}
	}
	for _, position := range j.Steps[b.Step].AfterEach {
		add(j, j.steps[position].batches[0].First+int(o)-b.First, 1)
	}
	for _, name := range slices.Sorted(maps.Keys(addresses)) {
		env = append(env, name+"="+strings.Join(addresses[name], ","))
	}
	return env
}

func inVariable(r rune) rune {
	if (r >= 'A' && r <= 'Z') || (r >= '0' && r <= '9') {
		return r
	}
	return '_'
}
