package server

import (
	"context"
	"fmt"
	"time"

	"github.com/sortie-hpc/sortie/internal/store/activity"
	"github.com/sortie-hpc/sortie/internal/store/history"
	"github.com/sortie-hpc/sortie/internal/store/intent"
	"github.com/sortie-hpc/sortie/internal/store/journal"
	"github.com/sortie-hpc/sortie/internal/system/disk"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

// A server that stops waits so long for its last writes: on a sound disk, and on one that has stalled.
const closePatience, stalledClosePatience = 10 * time.Second, 2 * time.Second

func (s *Server) takeClaim(ctx context.Context) error {
	err := s.spendingReserve(func() (err error) {
		s.claim, err = s.Dir.Claim(ctx, s.Reach, wire.Access{Embedded: s.Embedded, Ephemeral: s.Ephemeral})
		return err
	})
	if err == nil {
		access := &s.claim.Access
		s.identity.PID, s.identity.Host, s.identity.Epoch, s.identity.Embedded = access.PID, access.Host, access.Epoch, s.Embedded
	}
	return err
}

// spendingReserve gives up the whole reserve for a write that a start cannot do without.
func (s *Server) spendingReserve(write func() error) error {
	err := write()
	if disk.IsFull(err) && s.reserve.Remove() {
		s.health.noteFailure(err)
		return write()
	}
	return err
}

func (s *Server) replay() (err error) {
	if err := journal.Read(s.Dir.Journal(), s.core.Restore, s.core.Replay); err != nil {
		return err
	}
	s.core.Migrate()
	s.activity = activity.Open(s.Dir.Activity(), s.identity.Epoch)
	s.store, err = history.OpenStore(s.Dir.Output(), s.identity.Epoch, s.core.LastSegment, !s.Ephemeral)
	return err
}

// recover reads the directory, and begins this server's epoch in it.
func (s *Server) recover() error {
	if err := s.replay(); err != nil {
		return err
	}
	var left []intent.Intent
	var err error
	if !s.Ephemeral {
		// What no commit names may be what has filled the disk, and the chores delete nothing before a commit.
		if err := s.store.Remove(s.store.Unused(s.core.UsedSegments())); err != nil {
			s.Log.Print(err)
		}
		s.core.MigrateValues(historyStore{s})
		if s.intents, left, err = intent.Open(s.Dir.Intents()); err == nil {
			err = s.startJournal()
		}
	}
	if err != nil {
		return err
	}
	s.core.Advance(task.At(time.Now()))
	s.records = newLogRecords(s.identity.Epoch)
	s.core.Begin(s.identity.Epoch, s.Embedded, historyStore{s})
	if !s.Ephemeral {
		s.applyIntents(left)
	}
	s.idleness.used, _ = s.core.Business()
	s.UntilIdle = s.UntilIdle || (s.WasUntilIdle && s.idleness.used)
	if s.Settle != nil {
		err = s.spendingReserve(func() error { return s.Settle(s.UntilIdle) })
	}
	if err != nil && s.journal != nil {
		_ = s.journal.Close()
	}
	if err == nil && !s.Embedded && s.health.failure == nil { // a run leaves it to the chores, as a short one needs none
		s.setRoomAside()
	}
	s.watchDisk(time.Now())
	return err
}

// startJournal leaves a snapshot that finds no room to the first commit, so that the server can start, and be told to forget a job.
func (s *Server) startJournal() (err error) {
	if s.journal, err = journal.Open(s.Dir.Journal(), s.identity.Epoch, s.core.Snapshot(), true); err != nil {
		return err
	}
	if err = s.store.Sync(); err == nil {
		err = s.journal.Commit(nil)
	}
	if disk.IsFull(err) {
		s.health.noteFailure(err)
		return nil
	}
	return err
}

// leaveDirectory does the last writes, and frees the directory for another server. Nothing acknowledged depends on them.
func (s *Server) leaveDirectory() {
	if s.readOnly() {
		return
	}
	patience, t := closePatience, s.health.trouble()
	if t != nil && t.Stalled {
		patience = stalledClosePatience
	}
	if !s.allSafe() && t != nil {
		s.unrecorded = fmt.Sprintf("%s has not taken what happened since %s, so tasks that ended since then run again after the next `sortie up`",
			s.Dir, t.since.Format(time.TimeOnly))
		s.Log.Print(s.unrecorded)
	}
	if s.failure != nil {
		s.Log.Print("stopped: ", s.failure)
	} else {
		s.Log.Print("stopped")
	}
	failure, down := s.failure, !s.suspended && !s.core.HasErrands()
	left := disk.Within(patience, func() bool {
		s.closeFiles()
		if s.Embedded && s.claim.Check() == nil {
			s.reserve.Remove()
		} else if t != nil && t.full {
			s.reserve.Spend(blockSlack)
		}
		s.claim.Release(failure, down)
		return true
	})
	if !left {
		_ = s.claim.Listener.Close()
	}
}

func (s *Server) closeFiles() {
	s.compactor.compacting.Wait()
	if s.journal != nil {
		if err := s.journal.Close(); err != nil {
			s.Log.Print(err)
		}
		if s.claim.Check() == nil {
			_ = s.journal.NoteLength() // an older note holds too
		}
	}
	if err := s.activity.Close(); err != nil {
		s.Log.Print(err)
	}
}
