// Package blobs keeps the large arguments and results of Python calls, as one file each in a folder for their job.
package blobs

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/system/disk"
	"github.com/sortie-hpc/sortie/internal/task"
)

const draftPrefix = ".draft"

// Blobs keeps large Python values, a file each, in a folder for each job.
type Blobs struct {
	Dir     string
	Durable bool
}

func (b Blobs) folder(job task.JobID) string { return filepath.Join(b.Dir, fmt.Sprint(job)) }

// Path is where a blob is.
func (b Blobs) Path(job task.JobID, name string) (string, error) {
	if !filepath.IsLocal(name) || filepath.Base(name) != name || name[0] == '.' {
		return "", fmt.Errorf("%q is not the name of a blob", name)
	}
	return filepath.Join(b.folder(job), name), nil
}

// prepare is [Blobs.Path] for a blob that is about to be written. It makes the job's folder too.
func (b Blobs) prepare(job task.JobID, name string) (string, error) {
	path, err := b.Path(job, name)
	if err == nil {
		_, err = b.Folder(job)
	}
	return path, err
}

// Draft is a blob that is being written. Readers do not see it until it is kept.
type Draft struct {
	*os.File
	path    string
	durable bool
}

// Begin starts a blob.
func (b Blobs) Begin(job task.JobID, name string) (*Draft, error) {
	path, err := b.prepare(job, name)
	if err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(filepath.Dir(path), draftPrefix)
	if err != nil {
		return nil, err
	}
	return &Draft{file, path, b.Durable}, nil
}

// Keep gives the blob its name.
func (d *Draft) Keep() error {
	defer d.Discard()
	if !d.durable {
		return os.Rename(d.Name(), d.path)
	}
	if err := d.Sync(); err != nil {
		return err
	}
	if err := os.Rename(d.Name(), d.path); err != nil {
		return err
	}
	return syncName(d.path)
}

// syncName syncs a blob's name, and removes the blob if that fails. A blob that exists can therefore be relied on.
func syncName(path string) error {
	folder := filepath.Dir(path)
	named, _ := os.Stat(path)
	err := errors.Join(disk.SyncDir(folder), disk.SyncDir(filepath.Dir(folder)))
	if err == nil {
		return nil
	}
	// While the sync hung, the same value may have been stored another way under this name. That file must stay.
	if now, absent := os.Stat(path); absent == nil && os.SameFile(named, now) {
		_ = os.Remove(path)
	}
	return err
}

// Discard drops a blob that was not kept.
func (d *Draft) Discard() {
	_ = d.Close()
	_ = os.Remove(d.Name())
}

// Put stores a whole blob.
func (b Blobs) Put(job task.JobID, name string, data io.Reader) error {
	draft, err := b.Begin(job, name)
	if err != nil {
		return err
	}
	if _, err := io.Copy(draft, data); err != nil {
		draft.Discard()
		return err
	}
	return draft.Keep()
}

// Folder makes a job's folder, in which a program on this host may write files for [Blobs.Adopt].
// It does not bring back a cluster's directory that has gone.
func (b Blobs) Folder(job task.JobID) (string, error) {
	if err := cmp.Or(disk.MakeDir(b.Dir), disk.MakeDir(b.folder(job))); err != nil {
		return "", err
	}
	return b.folder(job), nil
}

// Adopt makes a blob of a finished file, without a copy. It fails unless both are on one file system.
// If the blobs are durable, the file must have been synced.
func (b Blobs) Adopt(job task.JobID, name, from string) error {
	path, err := b.prepare(job, name)
	if err == nil {
		err = os.Link(from, path)
	}
	if err != nil || !b.Durable {
		return err
	}
	return syncName(path)
}

// Copy makes a blob of a finished file that may not have been synced. A failed sync can damage a file, so a durable
// blob is a copy, and the original stays intact.
func (b Blobs) Copy(job task.JobID, name, from string) error {
	if !b.Durable && b.Adopt(job, name, from) == nil {
		return nil
	}
	file, err := os.Open(from)
	if err != nil {
		return err
	}
	defer file.Close()
	// The wrapper hides the file's type. Otherwise the kernel might sync the original in order to share its blocks.
	return b.Put(job, name, bufio.NewReaderSize(struct{ io.Reader }{file}, 1<<20))
}

// Lend checks a blob and makes a hard link to it, which must be on the same file system. Nothing may write to the link.
func (b Blobs) Lend(job task.JobID, name, to string) error {
	path, err := b.Path(job, name)
	if err == nil {
		err = os.Link(path, to)
	}
	if err != nil {
		return err
	}
	err = b.Verify(job, name)
	if err != nil {
		_ = os.Remove(to)
	}
	return err
}

// Jobs lists the jobs that have blobs.
func (b Blobs) Jobs() []task.JobID {
	var jobs []task.JobID
	entries, _ := os.ReadDir(b.Dir)
	for _, entry := range entries {
		if id, err := strconv.ParseUint(entry.Name(), 10, 32); err == nil {
			jobs = append(jobs, task.JobID(id))
		}
	}
	return jobs
}

// Has reports whether a blob is there.
func (b Blobs) Has(job task.JobID, name string) bool {
	path, err := b.Path(job, name)
	if err == nil {
		_, err = os.Stat(path)
	}
	return err == nil
}

// Sizes measures each job's blobs.
func (b Blobs) Sizes() map[task.JobID]int64 {
	sizes := map[task.JobID]int64{}
	for _, job := range b.Jobs() {
		entries, _ := os.ReadDir(b.folder(job))
		for _, entry := range entries {
			if info, err := entry.Info(); err == nil {
				sizes[job] += info.Size()
			}
		}
	}
	return sizes
}

// RemoveDrafts deletes the drafts that were last written before some time, as by a server that was killed.
func (b Blobs) RemoveDrafts(before time.Time) {
	for _, job := range b.Jobs() {
		entries, _ := os.ReadDir(b.folder(job))
		for _, entry := range entries {
			if !strings.HasPrefix(entry.Name(), draftPrefix) {
				continue
			}
			if info, err := entry.Info(); err == nil && info.ModTime().Before(before) {
				_ = os.Remove(filepath.Join(b.folder(job), entry.Name()))
			}
		}
	}
}

// Remove drops a blob, if it is there.
func (b Blobs) Remove(job task.JobID, name string) error {
	path, err := b.Path(job, name)
	if err != nil {
		return err
	}
	return os.RemoveAll(path)
}

// RemoveJob drops all of a job's blobs.
func (b Blobs) RemoveJob(job task.JobID) error { return os.RemoveAll(b.folder(job)) }

// Verify fails with [disk.ErrDamaged] if a blob does not have the checksum that its name gives.
func (b Blobs) Verify(job task.JobID, name string) error {
	path, err := b.Path(job, name)
	_, want, hasSum := strings.Cut(name, checksumMark)
	if err != nil || !hasSum {
		return err
	}
	got, err := checksumOf(path)
	if err == nil && got != want {
		return fmt.Errorf("%s has changed since it was written, so %w; submit its call again", path, disk.ErrDamaged)
	}
	return err
}
