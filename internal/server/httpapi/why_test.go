package httpapi

import (
	"strings"
	"testing"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/task"
)

func TestTheAdviceFitsTheCause(t *testing.T) {
	for cause, want := range map[task.Cause]string{
		task.OutlastsBlocks: "--checkpoint",
		task.Unplaced:       "once the cluster can hold it",
		task.Lost:           "if its workers are lost again",
		task.LauncherFailed: "`sortie doctor`",
		task.Exited:         "`sortie logs 3 'a b:1'`",
	} {
		group := &api.FailureGroup{Cause: cause, Tasks: []api.TaskRef{{Name: "a b:1"}}}
		if got := adviceFor(3, group, task.OutputFiles{}); !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q in it", cause, got, want)
		}
	}
}

func TestMessagesAreAlikeButForTheirParticulars(t *testing.T) {
	for _, c := range []struct {
		a, b  string
		alike bool
	}{
		{"cannot open /a/b.h5", "cannot open c/d", true},
		{"no file 'liver.fastq.gz'", "no file 'lung.fastq'", true},
		{"energy is -1.5e+03 at 0x7ffe", "energy is 2 at 0xab", true},
		{"KeyError: 'mass'", "KeyError: 'charge'", false},
		{"/a/b: permission denied", "/a/b: disk full", false},
	} {
		if a, b := particulars.ReplaceAllString(c.a, "#"), particulars.ReplaceAllString(c.b, "#"); (a == b) != c.alike {
			t.Errorf("%q and %q became %q and %q", c.a, c.b, a, b)
		}
	}
}
