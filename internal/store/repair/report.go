package repair

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Report is what a repair found, and what it did. It is the JSON of `sortie repair`.
type Report struct {
	Dir      string `json:"dir"`
	Damaged  bool   `json:"damaged"`
	Repaired bool   `json:"repaired"`
	Journal  string `json:"journal,omitempty"` // the damaged file
	Kept     string `json:"kept,omitempty"`    // the folder of its copy

	SavedJobs    int   `json:"saved_jobs"`
	LostSnapshot bool  `json:"lost_snapshot"`
	Gaps         []Gap `json:"gaps,omitempty"`
	// LostJobs are known by their ids, and LostNames by their names alone.
	LostJobs            []task.JobID   `json:"lost_jobs,omitempty"`
	LostNames           []string       `json:"lost_job_names,omitempty"`
	MayHaveLostMoreJobs bool           `json:"may_have_lost_more_jobs"`
	NextJob             task.JobID     `json:"next_job,omitempty"`
	Jobs                []core.JobLoss `json:"affected_jobs,omitempty"`
	LostBlocks          []string       `json:"lost_blocks,omitempty"`
	MayHaveLostBlocks   bool           `json:"may_have_lost_blocks"`
}

// Gap is a time from which records are missing. It has no From at the start of the journal, and no To at its end.
type Gap struct {
	From time.Time `json:"from,omitzero"`
	To   time.Time `json:"to,omitzero"`
}

func newReport(dir clusterdir.Dir, path string, state *core.State, losses *core.Losses) *Report {
	r := &Report{
		Dir: string(dir), Damaged: true, Journal: path,
		SavedJobs: len(state.View.Jobs()), NextJob: state.View.LastJob() + 1, Jobs: losses.Jobs,
		LostSnapshot: losses.Snapshot, LostJobs: losses.Gone, LostNames: losses.Unnumbered,
		MayHaveLostMoreJobs: losses.MoreJobs,
	}
	for _, gap := range losses.Gaps {
		r.Gaps = append(r.Gaps, Gap{timeOf(gap.From), timeOf(gap.To)})
	}
	return r
}

func timeOf(i task.Instant) time.Time {
	if i == 0 {
		return time.Time{}
	}
	return i.Time()
}

func (r *Report) mayHaveLostJobs() bool {
	return r.LostSnapshot || r.MayHaveLostMoreJobs || r.LostJobs != nil || r.LostNames != nil
}

// Lines returns the report as text for a person.
func (r *Report) Lines() []string {
	if !r.Damaged {
		return []string{fmt.Sprintf("The journal in %s is sound, so nothing was changed.", r.Dir)}
	}
	lines := []string{
		fmt.Sprintf("The journal %s is damaged. What is left of it holds %s.", r.Journal,
			task.Plural(r.SavedJobs, "job")),
	}
	if r.Gaps == nil {
		lines = append(lines, "No record is lost.")
	} else {
		lines = slices.Concat(lines, []string{""}, r.losses(), []string{""})
	}
	if !r.Repaired {
		return append(lines, "Nothing was changed. Leave out --dry-run to repair it.")
	}
	kept := "The damaged file is"
	if r.mayHaveLostJobs() {
		kept = "The damaged file, and the output and values of all jobs, are"
	}
	return append(lines,
		fmt.Sprintf("%s kept in %s. Delete that folder when you no longer need it.", kept, r.Kept),
		"The journal is repaired. `sortie status` shows the jobs, and `sortie up` goes on with them.")
}

func (r *Report) losses() (lines []string) {
	say := func(format string, values ...any) { lines = append(lines, fmt.Sprintf(format, values...)) }
	for _, gap := range r.Gaps {
		say("Records are missing %s.", gap)
	}
	if r.LostSnapshot {
		say("The journal's snapshot is among them, so every job from before it is lost.")
	}
	if r.LostJobs != nil {
		say("Lost, with all their tasks: %s.", list(r.LostJobs, func(id task.JobID) string {
			return fmt.Sprint("job ", id)
		}))
	}
	if r.LostNames != nil {
		say("Lost, as an older sortie did not record their ids: %s.", list(r.LostNames, func(name string) string {
			return cmp.Or(name, "a job with no name")
		}))
	}
	if r.MayHaveLostMoreJobs {
		say("Any job from that time that `sortie status` does not list is lost. "+
			"The next job is number %d, so that no id is used twice.", r.NextJob)
	}
	for i := range r.Jobs {
		lines = append(lines, describeJob(&r.Jobs[i])...)
	}
	say("A cancel, forget, update or retry in that time may be lost too, with any rows that it corrected. " +
		"If so, repeat it.")
	if r.LostBlocks != nil {
		say("These blocks are lost, and may still be running: %s.", list(r.LostBlocks, func(tag string) string {
			return tag
		}))
	}
	if r.MayHaveLostBlocks {
		say("Look in your scheduler's queue for jobs named sortie-*, " +
			"and cancel those of this cluster that `sortie blocks` does not list.")
	}
	return lines
}

func (g Gap) String() string {
	const layout = "2006-01-02 15:04:05"
	from, to := "the start of the journal", "the end of the journal"
	if !g.From.IsZero() {
		from = g.From.Format(layout)
	}
	if !g.To.IsZero() {
		to = g.To.Format(layout)
	}
	return "between " + from + " and " + to
}

func describeJob(j *core.JobLoss) []string {
	title := fmt.Sprint("Job ", j.ID)
	if j.Name != "" {
		title += " (" + j.Name + ")"
	}
	lines := []string{fmt.Sprintf("%s, of %s:", title, task.Plural(j.Tasks, "task"))}
	count := func(tasks int, what string) {
		if tasks > 0 {
			lines = append(lines, fmt.Sprintf("  %s %s", task.Plural(tasks, "task"), what))
		}
	}
	count(j.Again, "had started, and will run again.")
	count(j.Running, "had gone to a worker, and will run again unless still there.")
	count(j.Unsure, "will run, and may have run before.")
	count(j.Canceled, fmt.Sprintf("will not run until you say `sortie retry %d --canceled`: %s.", j.ID, j.Reason))
	if j.Canceled == 0 && j.Reason != "" {
		lines = append(lines, fmt.Sprintf("  It counts as canceled: %s.", j.Reason))
	}
	return lines
}

// maxListed keeps a list to a few lines. The JSON has all of it.
const maxListed = 20

func list[T any](items []T, name func(T) string) string {
	var names []string
	for _, item := range items[:min(len(items), maxListed)] {
		names = append(names, name(item))
	}
	if len(items) > maxListed {
		names = append(names, fmt.Sprintf("and %d more", len(items)-maxListed))
	}
	return strings.Join(names, ", ")
}
