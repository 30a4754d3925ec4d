package output

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func TestALockedFileIsWrittenOnlyUnderItsLock(t *testing.T) {
	path := filepath.Join(t.TempDir(), "shared")
	open := func() lockedFile {
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = file.Close() })
		return lockedFile{file}
	}
	holder, other := open(), open()
	if err := holder.lock(unix.F_WRLCK); err != nil {
		t.Fatal(err)
	}
	written := make(chan error)
	go func() {
		_, err := other.Write([]byte("b"))
		written <- err
	}()
	for range 1000 {
		_, _ = holder.file.WriteString("a")
	}
	_ = holder.lock(unix.F_UNLCK)
	err := <-written
	if data, _ := os.ReadFile(path); err != nil || len(data) != 1001 || data[1000] != 'b' {
		t.Errorf("the other wrote while the lock was held, or failed: %v", err)
	}
}
