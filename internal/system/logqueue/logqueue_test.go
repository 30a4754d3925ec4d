package logqueue

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"syscall"
	"testing"
)

func TestEveryLineIsWrittenOrCountedAfterAHang(t *testing.T) {
	hung, log := io.Pipe()
	w := New(log)
	const lines = 100_000
	for i := range lines {
		fmt.Fprintf(w, "this is line %d\n", i)
	}
	if w.Close() == nil {
		t.Fatal("Close reported a hung log as written")
	}
	go func() {
		<-w.done
		_ = log.Close()
	}()
	text, _ := io.ReadAll(hung)
	next, notices := 0, 0
	for line := range strings.Lines(string(text)) {
		var dropped int
		if _, err := fmt.Sscanf(line, "sortie: dropped %d log lines", &dropped); err == nil {
			next += dropped
			notices++
		} else if line == fmt.Sprintf("this is line %d\n", next) {
			next++
		} else {
			t.Fatalf("got %q in place of line %d", line, next)
		}
	}
	if next != lines || notices == 0 {
		t.Fatalf("%d of %d lines are accounted for, with %d notices", next, lines, notices)
	}
}

// A fullOnce refuses the first write.
type fullOnce struct {
	bytes.Buffer
	refused chan struct{}
}

func (f *fullOnce) Write(p []byte) (int, error) {
	select {
	case <-f.refused:
		return f.Buffer.Write(p)
	default:
		close(f.refused)
		return 0, syscall.ENOSPC
	}
}

func TestRefusedLinesAreCounted(t *testing.T) {
	log := &fullOnce{refused: make(chan struct{})}
	w := New(log)
	fmt.Fprint(w, "one\ntwo\n")
	<-log.refused
	fmt.Fprint(w, "three\n")
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	if want := "sortie: dropped 2 log lines, because the log was slow or full\nthree\n"; log.String() != want {
		t.Fatalf("the log has %q", log)
	}
}
