package api

import "slices"

// SeenNotices is the notices of a job that have been passed on.
type SeenNotices struct{ last []string }

// News returns those that the job did not have the last time.
func (t *SeenNotices) News(job *Job) []string {
	news := slices.DeleteFunc(slices.Clone(job.Notices), func(text string) bool { return slices.Contains(t.last, text) })
	t.last = job.Notices
	return news
}
