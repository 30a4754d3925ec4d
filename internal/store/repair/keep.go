package repair

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/system/disk"
)

// keep links the damaged journal into a folder that is laid out like the cluster's directory. If jobs may be lost it
// links the output and blobs too, because a server deletes those that no job refers to.
func keep(dir clusterdir.Dir, epoch uint32, report *Report) (folder string, err error) {
	folder = filepath.Join(string(dir), "damaged", fmt.Sprint(epoch))
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return "", err
	}
	sources := []string{dir.Journal()}
	if report.mayHaveLostJobs() {
		sources = append(sources, dir.Output(), dir.Blobs())
	}
	for _, source := range sources {
		if err := linkTree(source, filepath.Join(folder, filepath.Base(source))); err != nil {
			return "", errors.Join(err, os.RemoveAll(folder))
		}
	}
	return folder, errors.Join(disk.SyncDir(folder), disk.SyncDir(filepath.Dir(folder)), disk.SyncDir(string(dir)))
}

// linkTree takes a folder that does not exist for an empty one.
func linkTree(from, to string) error {
	entries, err := os.ReadDir(from)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if err := os.MkdirAll(to, 0o700); err != nil {
		return err
	}
	for _, entry := range entries {
		link := linkFile
		if entry.IsDir() {
			link = linkTree
		}
		if err := link(filepath.Join(from, entry.Name()), filepath.Join(to, entry.Name())); err != nil {
			return err
		}
	}
	return disk.SyncDir(to)
}

// linkFile copies only where there are no hard links, as a link needs no room on a full disk.
func linkFile(from, to string) error {
	if os.Link(from, to) == nil {
		return nil
	}
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Sync(), target.Close())
}
