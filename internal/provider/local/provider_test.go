package local

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/site"
)

// submit starts a block whose workers print their place, and then wait.
func submit(t *testing.T, setup string) *provider.Block {
	t.Helper()
	dir := t.TempDir()
	pool := &site.Pool{Nodes: 2, Setup: setup, Binary: filepath.Join(dir, "sortie")}
	block := &provider.Block{Tag: "b-1", Dir: dir, Pool: pool}
	const worker = "#!/bin/sh\n[ $1 = worker ] || exit 0\necho \"$*\"; exec tail -f /dev/null\n"
	err := os.WriteFile(block.Pool.Binary, []byte(worker), 0o700)
	if err == nil {
		err = os.Mkdir(filepath.Dir(block.LogPath()), 0o700)
	}
	if err == nil {
		block.SchedulerID, err = New().Submit(t.Context(), block, nil)
	}
	if err != nil {
		t.Fatal(err)
	}
	return block
}

func await(t *testing.T, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("still not so")
		}
	}
}

func statusOf(t *testing.T, block provider.Block) provider.Status {
	t.Helper()
	answer, err := New().Query(t.Context(), "b-", []*provider.Block{&block})
	if err != nil {
		t.Fatal(err)
	}
	return append(answer, provider.Status{})[0]
}

func TestABlockIsFoundAgainAndCanceled(t *testing.T) {
	block := submit(t, "")
	await(t, func() bool {
		log := New().Log(t.Context(), block)
		return strings.Contains(log, "--sharing=2 --place=0") && strings.Contains(log, "--sharing=2 --place=1")
	})
	byTag, reused, elsewhere := *block, *block, *block
	byTag.SchedulerID, reused.SchedulerID, elsewhere.SchedulerID = "", block.SchedulerID+"0", "other-"+block.SchedulerID
	want := provider.Status{Tag: "b-1", SchedulerID: block.SchedulerID, Phase: provider.Running}
	if got := statusOf(t, byTag); got != want {
		t.Errorf("by its tag: %+v", got)
	}
	if got := statusOf(t, reused); got.Phase != "" {
		t.Errorf("another process with its pid: %+v", got)
	}
	if statusOf(t, elsewhere).Phase != provider.Running ||
		New().Cancel(t.Context(), []*provider.Block{&elsewhere}) == nil {
		t.Error("a block of another host was taken for gone")
	}
	if err := New().Cancel(t.Context(), []*provider.Block{&byTag}); err != nil {
		t.Fatal(err)
	}
	if left, _ := filepath.Glob(block.Path("*")); statusOf(t, *block).Phase != "" || len(left) != 1 {
		t.Errorf("it is still there, or left more than its log: %q", left)
	}
}

func TestAFailedSetupEndsTheBlock(t *testing.T) {
	block := submit(t, "echo no such module >&2; exit 3")
	await(t, func() bool { return statusOf(t, *block).Phase == provider.Ended })
	reason, log := statusOf(t, *block).Reason, New().Log(t.Context(), block)
	if reason != "exit code 3" || log != "no such module" {
		t.Errorf("got %q and %q", reason, log)
	}
}
