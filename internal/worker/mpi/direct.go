package mpi

import (
	"context"
	"time"

	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/supervise"
)

// direct is the [Bootstrap] with no launcher. Each worker starts its ranks at once, and is their PMI server unless
// the task has asked for none.
type direct struct{ ranks *ranks }

func (d direct) Start() error {
	for local := range d.ranks.members {
		m := d.ranks.newMember(local)
		err := d.ranks.start(context.Background(), m, nil, d.ranks.plan.Launcher == task.PMI)
		process.Close(m.Descriptors...)
		if err != nil {
			return err
		}
	}
	return nil
}

func (direct) Obey(order)                                    {}
func (direct) Output(*supervise.Member, []byte) bool         { return true }
func (direct) Exited(*supervise.Member, *process.Exit, bool) {}
func (direct) Check(time.Time) time.Time                     { return time.Time{} }
func (direct) EndHelpers(now time.Time) time.Time            { return now }
func (direct) Conclude(ending task.Ending) task.Ending       { return ending }
