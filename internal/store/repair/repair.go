// Package repair is the way out of a damaged journal. Start with [Run].
//
// The journal package finds the sound commits, and the core decides which of their records are certain.
// This package keeps the damaged file, writes the new one under the directory's claim, and says what was lost.
package repair

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/explain"
	"github.com/sortie-hpc/sortie/internal/store/blobs"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/store/journal"
	"github.com/sortie-hpc/sortie/internal/system/disk"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

// Run repairs a directory's journal. It changes nothing if that is sound, or in a dry run.
// While a server has the directory, it fails with a [clusterdir.OwnedError].
func Run(ctx context.Context, dir clusterdir.Dir, dryRun bool) (*Report, error) {
	report, err := run(ctx, dir, dryRun)
	if disk.IsFull(err) {
		return nil, fmt.Errorf("the disk or quota of %s is full; "+
			"make room for a second journal, and repeat the repair: %w", dir, err)
	}
	return report, err
}

func run(ctx context.Context, dir clusterdir.Dir, dryRun bool) (*Report, error) {
	if !dir.Exists() {
		return nil, fmt.Errorf("there is no journal in %s; name the cluster's directory with --dir", dir)
	}
	last, _ := dir.Access()
	if err := dir.CheckUnowned(ctx, last); err != nil {
		return nil, err
	}
	_, report, err := examine(dir)
	if err != nil || !report.Damaged || dryRun {
		return report, err
	}
	if last == nil {
		last = &wire.Access{Stopped: true}
	}
	claim, err := dir.Claim(ctx, wire.Reach{}, wire.Access{Embedded: last.Embedded})
	if err != nil {
		return nil, err
	}
	// Workers that wait for a server would leave if the cluster were marked as down.
	defer claim.Release(nil, last.Stopped)
	return rewrite(dir, claim)
}

// examine returns no state for a sound journal.
func examine(dir clusterdir.Dir) (*core.State, *Report, error) {
	state := core.New(explain.Describe)
	err := journal.Read(dir.Journal(), state.Restore, state.Replay)
	if _, damaged := errors.AsType[*journal.DamageError](err); !damaged {
		return nil, &Report{Dir: string(dir)}, err
	}
	file, err := journal.ReadRemains(dir.Journal())
	if err != nil {
		return nil, nil, err
	}
	remains := core.Remains{Epoch: file.Epoch, Snapshot: file.Snapshot, Now: task.At(time.Now())}
	for _, piece := range file.Pieces {
		remains.Pieces = append(remains.Pieces, core.Piece(piece))
	}
	remains.LastJob = slices.Max(append(blobs.Blobs{Dir: dir.Blobs()}.Jobs(), 0))
	logged := loggedBlocks(dir)
	for id := range logged {
		remains.LastBlock = max(remains.LastBlock, id)
	}
	state, losses, err := core.Salvage(remains, explain.Describe)
	if err != nil {
		return nil, nil, fmt.Errorf("nothing can be saved of %s (%w); "+
			"move the cluster's directory aside to start afresh", file.Path, err)
	}
	report := newReport(dir, file.Path, state, losses)
	if losses.Gaps != nil {
		report.MayHaveLostBlocks, report.LostBlocks = lostBlocks(dir, state, losses.SureBlock, logged)
	}
	return state, report, nil
}

// rewrite reads the journal again, as it may have changed before the claim was made. Until the new
// file has its name the damaged one stays in place, so a repair that is cut short can be repeated.
func rewrite(dir clusterdir.Dir, claim *clusterdir.Claim) (*Report, error) {
	state, report, err := examine(dir)
	if err != nil || !report.Damaged {
		return report, err
	}
	report.Kept, err = keep(dir, claim.Access.Epoch, report)
	if err != nil {
		return nil, fmt.Errorf("cannot keep a copy of the damaged journal, so it is left as it is: %w", err)
	}
	file, err := journal.Create(dir.Journal(), claim.Access.Epoch, state.Snapshot())
	if err == nil {
		err = errors.Join(file.Close(), file.NoteLength(), claim.Check())
	}
	report.Repaired = err == nil
	return report, err
}
