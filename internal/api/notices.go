package api

import "slices"

// SeenNotices remembers which of a job's notices the user has been shown.
type SeenNotices struct{ last []string }

// News returns the notices that the job did not have at the previous call.
func (t *SeenNotices) News(job *Job) []string {
	seen := t.last
	t.last = job.Notices
	return slices.DeleteFunc(slices.Clone(job.Notices), func(text string) bool { return slices.Contains(seen, text) })
}
