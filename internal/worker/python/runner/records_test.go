package runner

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sortie-hpc/sortie/internal/system/process"
)

func TestRecordsComeFromMessagesAndFromFilesOfTheRunnersOwn(t *testing.T) {
	folder := t.TempDir()
	own, foreign := filepath.Join(folder, "record"), filepath.Join(t.TempDir(), "record")
	r, results, err := newRunner(folder)
	err = errors.Join(err, os.WriteFile(own, []byte("large"), 0o600), os.WriteFile(foreign, nil, 0o600))
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	defer process.Close(results)

	r.Offer(&Call{Attempt: 7})
	messages := []string{
		"Dsmall", "F" + foreign, "?", "F" + own, "F" + own, "D" + strings.Repeat("x", RecordBuffer), "Dlast",
	}
	for _, message := range messages {
		if _, err := unix.Write(r.theirCalls, []byte(message)); err != nil {
			t.Fatal(err)
		}
	}
	if got, want := r.WaitingRecords(), len(strings.Join(messages, "")); got != want {
		t.Errorf("%d bytes wait, not %d", got, want)
	}
	var got []string
	buffer := make([]byte, RecordBuffer)
	for range len(messages) + 1 {
		if record, _, err := r.ReadRecord(buffer); err != nil {
			t.Fatal(err)
		} else if record != nil {
			got = append(got, string(record))
		}
	}
	if !slices.Equal(got, []string{"small", "large", "last"}) {
		t.Errorf("read %.40q", got)
	}
	if _, err := os.Stat(foreign); err != nil {
		t.Errorf("a file outside the runner's folder was touched: %v", err)
	}
	if taken := r.TakeBack(); len(taken) != 1 || taken[0] != 7 {
		t.Errorf("took back %v, not the call that waited", taken)
	}
	_ = unix.Shutdown(r.theirCalls, unix.SHUT_WR)
	if _, _, err := r.ReadRecord(buffer); !errors.Is(err, io.EOF) {
		t.Errorf("a socket that was shut gave %v", err)
	}
}
