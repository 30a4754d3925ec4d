package ssh

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// fakeSSH puts an ssh on PATH that runs shell text on this host, and gives it an empty home.
func fakeSSH(t *testing.T, script string) {
	t.Helper()
	home := t.TempDir()
	text := "#!/bin/sh\ncase $* in -G*) exit ;; esac\n" + script
	if err := os.WriteFile(filepath.Join(home, "ssh"), []byte(text), 0o700); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", home+":/usr/bin:/bin")
	t.Setenv("HOME", home)
	t.Setenv("XDG_RUNTIME_DIR", home)
}

const talkativeHost = "printf 'Welcome, with no end of line'; exec /bin/sh"

func run(ctx context.Context, script string) (output string, err error) {
	err = Unattended(ctx, "node1", func(shell *Shell) error {
		output, err = shell.Run(script)
		return err
	})
	return output, err
}

func TestAScriptsOutputIsToldFromTheLoginShells(t *testing.T) {
	fakeSSH(t, talkativeHost)
	output, err := run(t.Context(), "cat; echo one; printf two # a comment")
	if output != "one\ntwo" || err != nil {
		t.Errorf("got %q, %v", output, err)
	}
}

func TestAHostThatIsDownIsToldFromAScriptThatFails(t *testing.T) {
	for _, c := range []struct {
		ssh, want   string
		unreachable bool
	}{
		{talkativeHost, "node1: no room", false},
		{"echo 'connect to host node1: refused' >&2; exit 255", "connect to host node1: refused", true},
		{"echo 'This account is for sftp only.'", "node1 ran something other than /bin/sh", false},
	} {
		fakeSSH(t, c.ssh)
		_, err := run(t.Context(), "echo no room >&2; false")
		if !strings.HasPrefix(fmt.Sprint(err), c.want) || errors.As(err, new(UnreachableError)) != c.unreachable {
			t.Errorf("%s: got %#v", c.ssh, err)
		}
	}
}

func TestASilentHostIsGivenUp(t *testing.T) {
	fakeSSH(t, "exec tail -f /dev/null")
	ctx, cancel := context.WithCancel(t.Context())
	err := Unattended(ctx, "node1", func(shell *Shell) error {
		cancel()
		_, err := shell.Run("true")
		return err
	})
	if !errors.As(err, new(UnreachableError)) {
		t.Errorf("got %#v", err)
	}
}

func TestSortieIsCopiedOnce(t *testing.T) {
	fakeSSH(t, talkativeHost)
	self, _ := os.Executable()
	copies := 0
	for range 2 {
		err := Unattended(t.Context(), "node1", func(shell *Shell) error {
			path, err := shell.Install(func(int64) { copies++ })
			if err == nil {
				_, err = shell.Run("test -x " + path + " && cmp " + path + " '" + self + "'")
			}
			return err
		})
		if err != nil || copies != 1 {
			t.Fatalf("after %d copies: %v", copies, err)
		}
	}
}

func probe(shell *Shell) error {
	_, err := shell.Run("true")
	return err
}

func TestAHostThatHangsAfterTheLoginIsAnnounced(t *testing.T) {
	t.Setenv("SSH_ASKPASS", "/bin/false") // with a program of the user's own, the test's terminal is left alone
	t.Setenv("SSH_ASKPASS_REQUIRE", "force")
	fakeSSH(t, talkativeHost)
	notices := make(chan string, 1)
	login := &Login{Host: "node1", Notice: func(format string, values ...any) {
		notices <- fmt.Sprintf(format, values...)
	}}
	_, stop, err := login.Open(t.Context(), func(shell *Shell) error {
		if err := probe(shell); err != nil {
			return err
		}
		select {
		case notice := <-notices:
			if notice != "waiting for ssh node1" {
				t.Errorf("the notice is %q", notice)
			}
		case <-time.After(time.Minute):
			t.Error("the wait was not announced")
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	stop()
}

func TestOnlyARefusedLoginMustNotBeRepeated(t *testing.T) {
	t.Setenv("SSH_ASKPASS", "/bin/false") // with a program of the user's own, the test's terminal is left alone
	t.Setenv("SSH_ASKPASS_REQUIRE", "force")
	for words, refused := range map[string]bool{"Permission denied (publickey).": true, "Connection timed out": false} {
		fakeSSH(t, "echo '"+words+"' >&2; exit 255")
		login := &Login{Host: "node1", Notice: t.Logf}
		_, _, err := login.Open(t.Context(), probe)
		if !strings.Contains(fmt.Sprint(err), words) || errors.Is(err, ErrRefused) != refused {
			t.Errorf("%s: got %v", words, err)
		}
	}
}
