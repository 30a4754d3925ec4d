package task

import (
	"math"
	"strings"
	"testing"
)

// sample has a step of each source. Its tasks have the ordinals 0 to 8.
func sample() *Submission {
	one := func() []Needs { return []Needs{{CPUs: 1}} }
	return &Submission{
		Client: "client",
		Job:    &Job{Python: &Python{Executable: "python3"}},
		Steps: []Step{
			{Argv: []string{"true"}},
			{Source: Array, Shell: "true", After: []int{0}},
			{Source: Rows, Columns: []string{"a", "b"}, Shell: "true", AfterEach: []int{1}},
			{Source: Calls},
			{Source: Commands},
		},
		Batches: []Batch{
			{Step: 0, Needs: one()},
			{Step: 1, Range: Range{{First: 1, Step: 1, Count: 2}}, Needs: one()},
			{Step: 2, Values: []string{"1", "2", "3", "4"}, Needs: []Needs{{CPUs: 1}, {CPUs: 2}},
				NeedsOf: []uint32{1, 0}},
			{Step: 3, Calls: []Call{{Args: Value{Blob: "9f86d0"}}, {Inputs: []Ordinal{5}}}, Needs: one()},
			{Step: 4, Values: []string{"true", "false"}, Needs: one()},
		},
	}
}

func checkVerdict(t *testing.T, err error, want string) {
	t.Helper()
	if want == "" && err != nil || want != "" && (err == nil || !strings.Contains(err.Error(), want)) {
		t.Errorf("got the error %v, want %q", err, want)
	}
}

func TestValidateSubmission(t *testing.T) {
	for want, damage := range map[string]func(*Submission){
		"":                      func(*Submission) {},
		"client id":             func(s *Submission) { s.Client = "" },
		"describes the job":     func(s *Submission) { s.Job = nil },
		"names no Python":       func(s *Submission) { s.Job.Python = nil },
		"one line":              func(s *Submission) { s.Job.Name = "a\nb" },
		"the priority must":     func(s *Submission) { s.Job.Priority = math.MaxInt },
		"NUL byte":              func(s *Submission) { s.Job.Env = []string{"A=\x00"} },
		"must close the job":    func(s *Submission) { s.Open = true },
		"is unknown":            func(s *Submission) { s.Steps[0].Source = "other" },
		"needs one command":     func(s *Submission) { s.Steps[0].Argv = nil },
		"no command of its own": func(s *Submission) { s.Steps[4].Shell = "true" },
		"not NAME=VALUE":        func(s *Submission) { s.Steps[0].Env = []string{"A"} },
		"retries must":          func(s *Submission) { s.Steps[0].Retries = -1 },
		"over Linux's limit": func(s *Submission) {
			s.Steps[1].Shell = strings.Repeat("x",
				MaxCommandBytes+1)
		},
		"step 1, which is not":         func(s *Submission) { s.Steps[1].After = []int{1} },
		"step -1, which is not":        func(s *Submission) { s.Steps[1].AfterEach = []int{-1} },
		"has columns":                  func(s *Submission) { s.Steps[2].Columns = nil },
		"the job does not have":        func(s *Submission) { s.Batches[0].Step = 5 },
		"come before those of step 0":  func(s *Submission) { s.Batches[0], s.Batches[1] = s.Batches[1], s.Batches[0] },
		"its 2 tasks with the 3 tasks": func(s *Submission) { s.Batches[1].Range[0].Count = 3 },
		"each needs one batch":         func(s *Submission) { s.Batches = append(s.Batches, s.Batches[2]) },
		"another source":               func(s *Submission) { s.Batches[0].Values = []string{"a"} },
		"whole rows":                   func(s *Submission) { s.Batches[2].Values = []string{"1"} },
		"positive count and step":      func(s *Submission) { s.Batches[1].Range[0].Step = 0 },
		"numbers must be from 0":       func(s *Submission) { s.Batches[1].Range[0].Step = math.MaxInt64 },
		"at most 100,000,000 tasks":    func(s *Submission) { s.Batches[1].Range[0].Count = math.MaxInt },
		"different needs":              func(s *Submission) { s.Batches[0].Needs = nil },
		"needs for 0 of 1 task":        func(s *Submission) { s.Batches[0].NeedsOf = []uint32{} },
		"does not list":                func(s *Submission) { s.Batches[2].NeedsOf[0] = 2 },
		"cores must":                   func(s *Submission) { s.Batches[2].Needs[1].CPUs = 0 },
		"not an earlier one":           func(s *Submission) { s.Batches[3].Calls[1].Inputs[0] = 6 },
		"cannot name a blob":           func(s *Submission) { s.Steps[3].Function.Blob = "../key" },
		`"../part" cannot name`:        func(s *Submission) { s.Batches[3].Calls[1].Args.Parts = []string{"../part"} },
		"must be sent as a blob": func(s *Submission) {
			s.Batches[3].Calls[1].Args.Data = make([]byte,
				MaxInlineValue+1)
		},
	} {
		submission := sample()
		damage(submission)
		checkVerdict(t, submission.Validate(nil, 0), want)
	}
}

func TestValidateAppend(t *testing.T) {
	earlier := []*Step{{Source: Calls}}
	more := Submission{Client: "client", Seq: 1, Open: true, Batches: []Batch{
		{Calls: []Call{{Inputs: []Ordinal{9}}}, Needs: []Needs{{CPUs: 1}}},
	}}
	checkVerdict(t, more.Validate(earlier, 10), "")
	checkVerdict(t, more.Validate(earlier, 9), "not an earlier one")
	checkVerdict(t, more.Validate(earlier, MaxTasks), "at most 100,000,000 tasks")
	checkVerdict(t, more.Validate(nil, 10), "the job does not have")
}

func TestValidateSharedLimit(t *testing.T) {
	earlier := []*Step{{Source: Calls, MaxRunning: 2}, {Source: Calls, MaxRunning: 2, SharesLimit: 1}, {Source: Calls}}
	for _, c := range []struct {
		shares, own int
		want        string
	}{
		{1, 0, ""},
		{1, 2, ""},
		{1, 3, "states another"},
		{2, 0, "none of its own"},
		{3, 0, "none of its own"},
		{4, 2, "not an earlier step"},
		{-1, 0, "not an earlier step"},
	} {
		more := Submission{Client: "client",
			Seq: 1, Steps: []Step{{Source: Calls, SharesLimit: c.shares, MaxRunning: c.own}}}
		checkVerdict(t, more.Validate(earlier, 0), c.want)
	}
}

func TestValidateNeeds(t *testing.T) {
	for needs, want := range map[Needs]string{
		{CPUs: 2, GPUs: 500, Ranks: 8, Nodes: 2, RanksPerNode: 4, Labels: "a=1,b=2"}: "",

		{CPUs: MaxCount, Ranks: 2}:                     "cores in all",
		{CPUs: 1, Ranks: 8, Mem: 1 << 61}:              "more than any machine has",
		{CPUs: 1, GPUs: 1500}:                          "neither a share",
		{CPUs: 1, GPUs: -1}:                            "GPUs in all",
		{CPUs: 1, Time: math.MaxInt64}:                 "over ten years",
		{CPUs: 1, Nodes: 1}:                            "only a task with ranks",
		{CPUs: 1, Ranks: 1, Nodes: 2}:                  "cannot cover",
		{CPUs: 1, Ranks: 5, Nodes: 2, RanksPerNode: 2}: "do not make 5 ranks",
		{CPUs: 1, Labels: "a=1,b"}:                     "not KEY=VALUE",
	} {
		checkVerdict(t, needs.Validate(), want)
	}
}
