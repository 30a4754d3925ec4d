package term

import (
	"errors"
	"os"
	"strings"
	"syscall"
	"testing"
)

func TestAFailedWriteIsReportedAtTheClose(t *testing.T) {
	full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer full.Close()
	out := &Output{file: full}
	NewTable(out, "JOB").Flush()
	if err := out.Close(); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("got %v", err)
	}
}

func TestASentenceEndsWithOneFullStopButNotAfterAnAddress(t *testing.T) {
	for text, want := range map[string]string{
		"job 1 holds 1 core":       "job 1 holds 1 core.",
		"It waits.":                "It waits.",
		"run `sortie up --dir a/`": "run `sortie up --dir a/`.",
		"it is ready at node1:80":  "it is ready at node1:80",
		"read \x1b[31m/data/x":     "read /data/x",
	} {
		var got strings.Builder
		Sentence(&got, text)
		if got.String() != want+"\n" {
			t.Errorf("got %q, want %q", &got, want)
		}
	}
}

func TestTablesAndJSONCannotSteerATerminal(t *testing.T) {
	var got strings.Builder
	table := NewTable(&got, "JOB", "NAME", "NOTE")
	table.Row("a\x1b[2J\nb", "", "")
	table.Flush()
	_ = NewJSONEncoder(&got).Encode("<\u009b>")
	if want := "JOB  NAME  NOTE\na b  -     \n\"<\\u009b>\"\n"; got.String() != want {
		t.Errorf("got %q, want %q", &got, want)
	}
}
