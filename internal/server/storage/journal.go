package storage

import (
	"github.com/sortie-hpc/sortie/internal/server/commit"
	"github.com/sortie-hpc/sortie/internal/system/disk"
)

const (
	// blockSlack is the space that a write may take beyond its bytes, for whole blocks and their indexes.
	blockSlack = 64 << 10
	// worthShrinking is the least size at which the journal is compacted just to free a forgotten job's space.
	worthShrinking = 4 << 20
)

// Commit makes a batch safe. On a full disk it spends some of the reserve and tries once more.
// Full is then the error of the first try, as the server must hold new work back even if the second succeeds.
func (f *Files) Commit(b *commit.Batch) (full, err error) {
	err = f.write(b)
	if !disk.IsFull(err) {
		return nil, err
	}
	if f.reserve.Spend(int64(f.Backlog() + len(b.Records.Bytes()) + blockSlack)) {
		return err, f.write(b)
	}
	return err, err
}

// write syncs the history before the journal, because records point into the history.
func (f *Files) write(b *commit.Batch) error {
	if err := f.Claim.Check(); err != nil { // a directory that was deleted may have been made again for another cluster
		return err
	}
	if err := f.History.Sync(); err != nil || f.journal == nil {
		return err
	}
	if b.Restart != nil {
		f.journal.Restart(b.Restart)
		b.Restart = nil
	}
	if !b.Journaled {
		if err := f.journal.Commit(b.Records.Bytes()); err != nil {
			b.Purged = f.journal.Missing()
			return err
		}
		b.Journaled = true
	}
	f.FlushActivity()
	if err := f.Intents.file.Clear(b.Mark); err != nil {
		return err
	}
	return f.Claim.Check()
}

// Compact begins to replace the journal by a snapshot, and calls done when that has ended.
// It must be called between two commits. Later commits go on beside it.
func (f *Files) Compact(snapshot []byte, done func(error)) {
	finish := f.journal.Compact(snapshot)
	f.compacting.Go(func() { done(finish()) })
}

// Growth is how far the journal has grown since its snapshot, once that is enough to pay for a compaction.
func (f *Files) Growth() int64 { return f.journal.Growth() }

// TendJournal repairs what a purge of old files may have deleted, if the disk is sound. It reports whether the journal
// needs a compaction: because its file has gone, or because it is long and a job has been forgotten.
func (f *Files) TendJournal(diskSound, jobForgotten bool) (compact bool) {
	if f.journal == nil {
		return false
	}
	if diskSound && f.Claim.Check() == nil {
		f.ReserveSpace()
		_ = f.journal.NoteLength() // the next round tries again
	}
	return f.journal.Missing() || (jobForgotten && f.journal.Size() > worthShrinking)
}
