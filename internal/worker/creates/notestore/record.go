package notestore

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"
)

// record says what a result was made from.
type record struct {
	Path    string    `json:"path"`
	Command string    `json:"command,omitempty"` // empty for a Python call
	Time    time.Time `json:"time"`
}

// Record syncs a result, and appends what it was made from to a private file for this user and host. NFS mixes up the
// appends of several hosts, and a command may hold a secret.
func (f *Files) Record(path string) error {
	if err := f.sync(path); err != nil {
		return err
	}
	home := f.homes[path]
	folder, _, err := makeFolder(home)
	if err != nil {
		return err
	}
	defer folder.Close()
	name := fmt.Sprintf("made-%d-%s.jsonl", os.Getuid(), Self().Host)
	file, err := folder.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	encoder := json.NewEncoder(file)
	encoder.SetEscapeHTML(false)
	return errors.Join(encoder.Encode(record{f.relative(home, path), f.Command, time.Now()}), file.Close())
}
