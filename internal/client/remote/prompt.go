package remote

import (
	"bufio"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// promptVariable names the socket on which a sortie takes the prompts of its ssh.
const promptVariable = "SORTIE_PROMPT_SOCKET"

// ptsMajor is the device number of /dev/pts/N.
const ptsMajor = 136

// prompt is a question of ssh's. Kind is its SSH_ASKPASS_PROMPT.
type prompt struct{ Kind, Text string }

// IsAskpass reports whether ssh has started this process to ask the user something.
func IsAskpass() bool { return os.Getenv(promptVariable) != "" && len(os.Args) == 2 }

// Askpass passes ssh's question to the sortie that has the terminal, and prints the answer for ssh.
func Askpass() {
	socket := os.Getenv(promptVariable)
	var answer string
	conn, err := net.Dial("unix", socket)
	if err != nil || send(conn, prompt{os.Getenv("SSH_ASKPASS_PROMPT"), os.Args[1]}) != nil || receive(conn, &answer) != nil {
		// Left alone, ssh would try an empty password, which counts against the account. The group is ssh's own.
		_ = syscall.Kill(0, syscall.SIGTERM)
		select {}
	}
	fmt.Println(answer)
}

// prompter brings the prompts of an ssh that has no terminal to ours.
type prompter struct {
	options, env      []string // for ssh
	asked, unanswered atomic.Bool
	close             func()
}

func listenForPrompts(private string, said *Transcript) (*prompter, error) {
	p := &prompter{close: func() {}}
	terminal := openTerminal()
	if ownAskpass(terminal != nil) {
		_ = terminal.Close()
		return p, nil
	}
	if terminal == nil { // that does not reach a jump host's ssh, whose prompts still come here
		p.options = []string{"-o", "BatchMode=yes"}
	}
	socket := filepath.Join(private, "prompt-"+rand.Text())
	listener, err := net.Listen("unix", socket)
	if err != nil {
		_ = terminal.Close()
		return nil, err
	}
	self, _ := os.Executable()
	p.env = []string{promptVariable + "=" + socket, "SSH_ASKPASS=" + self, "SSH_ASKPASS_REQUIRE=force"}
	if os.Getenv("DISPLAY") == "" {
		p.env = append(p.env, "DISPLAY=none") // before 8.4, ssh asks no program without one
	}
	ctx, cancel := context.WithCancel(context.Background())
	var asking sync.WaitGroup
	p.close = func() {
		cancel()
		_ = listener.Close()
		asking.Wait()
		_ = terminal.Close()
	}
	asking.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			p.asked.Store(true)
			asking.Go(func() {
				defer conn.Close()
				if terminal == nil || !relayPrompt(ctx, conn, terminal, said) {
					p.unanswered.Store(true)
				}
			})
		}
	})
	return p, nil
}

// ownAskpass reports whether the user's ssh would ask through a program of theirs.
func ownAskpass(hasTerminal bool) bool {
	require, display := os.Getenv("SSH_ASKPASS_REQUIRE"), os.Getenv("DISPLAY") != ""
	return os.Getenv("SSH_ASKPASS") != "" && (require == "force" || (display && (require == "prefer" || (require == "" && !hasTerminal))))
}

func relayPrompt(ctx context.Context, conn net.Conn, terminal *os.File, said *Transcript) (answered bool) {
	defer context.AfterFunc(ctx, func() { _, _ = conn.Close(), terminal.SetReadDeadline(time.Now()) })()
	var question prompt
	if receive(conn, &question) != nil {
		return false
	}
	text := said.takeUnseen() + question.Text // a menu of second factors comes on stderr
	// A notice, such as to touch a key, lasts until ssh ends its asker.
	if question.Kind == "none" {
		fmt.Fprintln(terminal, text)
		_, _ = io.Copy(io.Discard, conn)
		return true
	}
	if question.Kind != "confirm" && !strings.Contains(question.Text, "(yes/no") {
		defer hideTyping(terminal, conn)()
	}
	fmt.Fprint(terminal, text)
	line, err := bufio.NewReader(terminal).ReadString('\n')
	if err == nil {
		_ = send(conn, strings.TrimRight(line, "\r\n"))
	}
	return err == nil
}

// hideTyping turns the echo off, and returns what turns it on again. So does a signal that ends the program.
func hideTyping(terminal *os.File, asker net.Conn) (restore func()) {
	raw, _ := terminal.SyscallConn()
	show := func() {}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	_ = raw.Control(func(fd uintptr) {
		if before, err := unix.IoctlGetTermios(int(fd), unix.TCGETS); err == nil {
			hidden := *before
			hidden.Lflag &^= unix.ECHO
			_ = unix.IoctlSetTermios(int(fd), unix.TCSETS, &hidden)
			show = func() { _ = unix.IoctlSetTermios(int(fd), unix.TCSETS, before) }
		}
	})
	restore = sync.OnceFunc(func() {
		show()
		fmt.Fprintln(terminal)
		signal.Stop(signals)
		close(signals)
	})
	go func() {
		if caught, ok := <-signals; ok {
			restore()
			_ = asker.Close()
			_ = syscall.Kill(os.Getpid(), caught.(syscall.Signal))
		}
	}()
	return restore
}

// openTerminal returns this process's terminal, or else its parent's: an executor's bridge is in
// a session of its own. It returns nil if there is none.
func openTerminal() *os.File {
	if terminal, err := os.OpenFile("/dev/tty", os.O_RDWR, 0); err == nil {
		return terminal
	}
	parent, err := procfs.NewProc(os.Getppid())
	if err != nil {
		return nil
	}
	stat, err := parent.Stat()
	// What is typed while the parent is in the background is meant for the shell.
	if err != nil || unix.Major(uint64(stat.TTY)) != ptsMajor || stat.TPGID != stat.PGRP {
		return nil
	}
	terminal, _ := os.OpenFile(fmt.Sprint("/dev/pts/", unix.Minor(uint64(stat.TTY))), os.O_RDWR|unix.O_NOCTTY, 0)
	return terminal
}
