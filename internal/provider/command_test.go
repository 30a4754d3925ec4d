package provider

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/system/binaries"
)

func TestCommandEndsThoughItsChildKeepsThePipes(t *testing.T) {
	reply, err := Command{Argv: []string{"sh", "-c", "tail -f /dev/null & echo $$; exit 3"}}.Run(t.Context())
	var group int
	if _, unread := fmt.Sscan(reply.Stdout, &group); unread != nil || err != nil || reply.Code != 3 {
		t.Fatalf("got %+v, %v", reply, err)
	}
	_ = syscall.Kill(-group, syscall.SIGKILL)

	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	_, err = Command{Argv: []string{"sh", "-c", "tail -f /dev/null; true"}}.Run(ctx)
	if !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestAMissingCommandIsARefusal(t *testing.T) {
	_, err := Command{Argv: []string{"no-such-sbatch"}}.Run(t.Context())
	refusal, refused := errors.AsType[*Refusal](err)
	if !refused || refusal.Passing || !strings.Contains(refusal.Words, "not on PATH") {
		t.Errorf("got %v", err)
	}
}

func TestTail(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	for text, want := range map[string]string{
		"one\n": "one",
		strings.Repeat("old\n", 5000) + strings.Repeat("new\n", tailLines): strings.Repeat("\nnew", tailLines)[1:],
	} {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if got := Tail(path); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestChooseBinary(t *testing.T) {
	self, _ := os.Executable()
	own := struct{ goarch, machine string }{"amd64", "x86_64"}
	other := struct{ goarch, machine string }{"arm64", "aarch64"}
	if runtime.GOARCH != own.goarch {
		own, other = other, own
	}
	choose := func(machine, binary string) string {
		choice, err := (&Block{Pool: &site.Pool{Binary: binary}}).ChooseBinary()
		if err != nil {
			t.Fatal(err)
		}
		script := "uname() { echo " + machine + "; }\n" + choice + `echo "chose $sortie"`
		output, _ := exec.Command("sh", "-c", script).CombinedOutput()
		return string(output)
	}
	beside := filepath.Join(filepath.Dir(self), "sortie-linux-"+other.goarch)
	advice := "GOARCH=" + other.goarch + " go build -o " + beside
	if _, err := binaries.Open(other.machine); err == nil || !strings.Contains(err.Error(), advice) {
		t.Errorf("got %v", err)
	}
	for _, c := range [][3]string{
		{own.machine, "", "chose " + self},
		{own.machine, "/absent", "chose " + self},
		{other.machine, "/bin/true", "chose /bin/true"},
		{other.machine, "", advice},
		{"ppc64le", "", "is ppc64le, and sees no sortie"},
	} {
		got := choose(c[0], c[1])
		if !strings.Contains(got, c[2]) || strings.Contains(got, "chose") != strings.Contains(c[2], "chose") {
			t.Errorf("%q: got %s", c, got)
		}
	}
	if err := os.Symlink("/bin/true", beside); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = os.Remove(beside) }()
	binary, err := binaries.Open(other.machine)
	if err != nil {
		t.Fatal(err)
	}
	defer binary.Close()
	if choose(other.machine, "") != "chose "+beside+"\n" {
		t.Errorf("%s was not chosen", beside)
	}
}
