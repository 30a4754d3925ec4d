package storage

import (
	"cmp"
	"errors"
	"fmt"
	"syscall"

	"github.com/sortie-hpc/sortie/internal/server/health"
	"github.com/sortie-hpc/sortie/internal/system/disk"
	"github.com/sortie-hpc/sortie/internal/task"
)

// ampleSpace is how much of a value must have been written before an exceeded quota is blamed on that value.
const ampleSpace = 16 << 20

// ErrNeverFits is in the error about a value for which forgetting jobs could not make enough space.
var ErrNeverFits = errors.New("can never be stored")

// ReserveSpace takes the space that lets the server cancel and forget jobs on a full disk.
// It gives up quietly, as [Files.TendJournal] tries again.
func (f *Files) ReserveSpace() {
	if f.Intents.file.Allocate() == nil && !f.reserve.Whole() {
		_ = f.reserve.Fill(0)
	}
}

// Probe finds out whether there is space for the reserve and for the probe's bytes.
func (f *Files) Probe(probe *health.Probe) {
	total, free := disk.Space(string(f.Dir))
	probe.Wrote = total == 0 || free >= probe.Bytes
	if probe.Wrote {
		probe.Passed = cmp.Or(f.reserve.Fill(probe.Bytes), f.reserve.TryNewFiles()) == nil
	}
}

// CheckFits returns an error with [ErrNeverFits] if it is no use to wait for space for a value.
// Call it before a write, and again with the write's failure and the bytes that were written before that.
func (f *Files) CheckFits(size, written int64, failure error) error {
	var limit string
	switch total, _ := disk.Space(string(f.Dir)); {
	case total > 0 && size > total-disk.ReserveSize:
		limit = fmt.Sprintf("the whole disk of %s holds only %s", f.Dir, task.FormatBytes(total))
	case errors.Is(failure, syscall.EFBIG):
		limit = fmt.Sprintf("a file in %s may not be so large", f.Dir)
	case errors.Is(failure, syscall.EDQUOT) && written >= ampleSpace && size > written+f.usedByJobs():
		limit = fmt.Sprintf("the quota of %s has room for only about %s more", f.Dir, task.FormatBytes(written))
	default:
		return nil
	}
	const advice = "keep it in a file elsewhere and pass the path, or name a larger directory with --dir"
	return fmt.Errorf("a value of %s %w, as %s; %s", task.FormatBytes(size), ErrNeverFits, limit, advice)
}

// usedByJobs is the most that forgetting every job would free.
func (f *Files) usedByJobs() (bytes int64) {
	for _, size := range f.History.Sizes() {
		bytes += size
	}
	for _, size := range f.Blobs.Sizes() {
		bytes += size
	}
	return bytes
}
