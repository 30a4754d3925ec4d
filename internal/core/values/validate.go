package values

import (
	"fmt"

	"github.com/sortie-hpc/sortie/internal/task"
)

// Validate checks what is derived against what is kept, and each call's role against its task.
func (t *Table) Validate(isFinal func(task.ID) bool) error {
	for _, j := range t.Lineage.jobs {
		if err := j.validate(isFinal); err != nil {
			return fmt.Errorf("the values of job %d: %w", j.id, err)
		}
	}
	sending, fromServer := map[*node]int{}, 0
	for _, n := range t.copies.nodes {
		for _, w := range n.wants {
			if w.source != nil {
				sending[w.source.node]++
			} else if w.fromServer {
				fromServer++
			}
		}
	}
	for _, n := range t.copies.nodes {
		if n.sending != sending[n] {
			return fmt.Errorf("worker %d is counted as sending %d values, but sends %d", n.id, n.sending, sending[n])
		}
	}
	if fromServer != t.transfers.fromServer {
		return fmt.Errorf("the server counts %d transfers, but has %d", t.transfers.fromServer, fromServer)
	}
	return nil
}

func (j *Job) validate(isFinal func(task.ID) bool) error {
	for o, c := range j.Calls {
		waiting := 0
		for _, reader := range c.readers {
			if reader.Role == unfinished {
				waiting++
			}
		}
		switch {
		case (c.Role == unfinished) == isFinal(c.id()):
			return fmt.Errorf("call %d has the role %d, which does not match its phase", o, c.Role)
		case waiting != c.waiting:
			return fmt.Errorf("call %d counts %d unfinished readers, but has %d", o, c.waiting, waiting)
		case c.Role != unfinished && len(c.Parts) > 0 && !c.needed() && len(c.readers) == 0:
			return fmt.Errorf("call %d keeps values that nothing needs", o)
		}
	}
	return nil
}
