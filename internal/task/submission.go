package task

import (
	"errors"
	"slices"
)

// Submission creates a job, or appends to one that is open. Sending it twice has the effect of
// sending it once, because the server remembers the last Seq of each Client.
type Submission struct {
	Client string `json:"client"` // random, and new for each job
	Seq    uint64 `json:"seq"`    // 0 creates the job; each later submission adds 1
	Job    *Job   `json:"job,omitempty"`
	// Steps and Batches are appended to the job's. Tasks get their ordinals in this order.
	Steps   []Step  `json:"steps,omitempty"`
	Batches []Batch `json:"batches,omitempty"`
	// Listed has the tasks of those late steps of a new job whose lists the submitter has read, as their makers are up
	// to date. The job gains them as if the server had read the lists, so their ordinals follow those of Batches.
	Listed []Growth `cbor:"listed,omitempty" json:"-"`
	// UpToDate lists, in rising order, the tasks of a new job that are done already.
	UpToDate []UpToDate `json:"up_to_date,omitempty"`
	// Released lists calls whose futures the script has dropped. A release that followed the submission would come
	// after the start of the first calls, which could then not hand their values over.
	Released []Ordinal `cbor:"released,omitempty" json:"-"`
	// Open says that more will follow. An open job does not end when its tasks have.
	Open bool `json:"open,omitempty"`
}

// Filled returns a copy in which the steps of Listed are not late, and have their columns and their batches. The copy
// is for checks and plans, because its tasks have other ordinals.
func (s *Submission) Filled() (*Submission, error) {
	filled := *s
	filled.Steps, filled.Batches, filled.Listed = slices.Clone(s.Steps), slices.Clone(s.Batches), nil
	for i := range s.Listed {
		if err := filled.Fill(&s.Listed[i]); err != nil {
			return nil, err
		}
	}
	return &filled, nil
}

// Fill puts the tasks of one list in the place of the empty batches of their late steps.
func (s *Submission) Fill(list *Growth) error {
	for _, batch := range list.Batches {
		empty := slices.IndexFunc(s.Batches, func(b Batch) bool { return b.Step == batch.Step })
		if empty < 0 || s.Steps[batch.Step].Late == nil {
			return errors.New("a list is for a step that is not late, or that has its tasks already")
		}
		step := &s.Steps[batch.Step]
		step.Columns, step.Late, s.Batches[empty] = list.Columns[batch.Step], nil, batch
	}
	return nil
}

// BatchesByOrdinal lists the batches of a new job, with those of Listed in place of the late steps' empty ones.
func (s *Submission) BatchesByOrdinal() []Batch {
	batches := slices.DeleteFunc(slices.Clone(s.Batches), func(b Batch) bool { return s.Steps[b.Step].Late != nil })
	for _, list := range s.Listed {
		batches = append(batches, list.Batches...)
	}
	return batches
}
