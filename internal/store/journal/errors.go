package journal

import (
	"fmt"
	"path/filepath"

	"github.com/sortie-hpc/sortie/internal/system/disk"
)

// DamageError reports a file that has changed since it was written.
type DamageError struct {
	Path   string
	Offset int64 // where the damaged header, snapshot or commit starts
	// Cause is set when the checksums hold, but the content cannot be used.
	Cause error
}

func (e *DamageError) Error() string {
	cause := ""
	if e.Cause != nil {
		cause = fmt.Sprintf(" (%v), unless a newer sortie wrote it, which you should then use", e.Cause)
	}
	return fmt.Sprintf("the journal %s is damaged at byte %d%s; "+
		"restore it from a backup, or save what is left with `sortie repair --dir %s`",
		e.Path, e.Offset, cause, filepath.Dir(filepath.Dir(e.Path)))
}

func (e *DamageError) Unwrap() error { return e.Cause }

// VersionError reports a file in a format newer than [Version].
type VersionError struct {
	Path    string
	Version uint32
}

func (e *VersionError) Error() string {
	return fmt.Sprintf("the journal %s has format version %d, and this sortie reads up to %d; upgrade sortie",
		e.Path, e.Version, Version)
}

// writeError says where a write has failed. It returns nil for a nil error.
func writeError(dir string, err error) error {
	if err == nil {
		return nil
	}
	advice := ""
	if disk.IsFull(err) {
		advice = "; free some space there and start again"
	}
	return fmt.Errorf("cannot write the journal in %s: %w%s", dir, err, advice)
}
