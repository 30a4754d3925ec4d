package ssh

import (
	"bufio"
	"context"
	"crypto/rand"
	"encoding/json"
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

// promptVariable names the socket on which a sortie command receives the prompts of its ssh.
const promptVariable = "SORTIE_PROMPT_SOCKET"

// ptsMajor is the device number of /dev/pts/N.
const ptsMajor = 136

// prompt is a question that ssh asks. Kind is the value of SSH_ASKPASS_PROMPT.
type prompt struct{ Kind, Text string }

// IsAskpass reports whether ssh has started this process to ask the user a question.
func IsAskpass() bool { return os.Getenv(promptVariable) != "" && len(os.Args) == 2 }

// Askpass passes ssh's question to the sortie command that has the terminal, and prints the answer for ssh.
func Askpass() {
	var answer string
	conn, err := net.Dial("unix", os.Getenv(promptVariable))
	if err == nil {
		// If the write fails, so does the read.
		_ = json.NewEncoder(conn).Encode(prompt{os.Getenv("SSH_ASKPASS_PROMPT"), os.Args[1]})
		answer, err = bufio.NewReader(conn).ReadString('\n')
	}
	if err != nil {
		// With no answer, ssh would try an empty password, which counts as a failed login.
		// So end ssh, which leads this process group.
		_ = syscall.Kill(0, syscall.SIGTERM)
		select {}
	}
	fmt.Println(strings.TrimRight(answer, "\r\n"))
}

// prompter shows the prompts of an ssh that has no terminal on this process's terminal.
type prompter struct {
	options, env      []string // for ssh
	asked, unanswered atomic.Bool
	close             func()
}

func listenForPrompts(private string, stderr *Transcript) (*prompter, error) {
	p := &prompter{close: func() {}}
	terminal := openTerminal()
	if ownAskpass(terminal != nil) {
		_ = terminal.Close()
		return p, nil
	}
	if terminal == nil { // the option does not reach the ssh of a jump host, whose prompts still come here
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
				if terminal == nil || !relayPrompt(ctx, conn, terminal, stderr) {
					p.unanswered.Store(true)
				}
			})
		}
	})
	return p, nil
}

// ownAskpass reports whether the user has set up a program of their own for the questions of ssh.
func ownAskpass(hasTerminal bool) bool {
	require := os.Getenv("SSH_ASKPASS_REQUIRE")
	preferred := require == "prefer" || (require == "" && !hasTerminal)
	return os.Getenv("SSH_ASKPASS") != "" && (require == "force" || (preferred && os.Getenv("DISPLAY") != ""))
}

func relayPrompt(ctx context.Context, conn net.Conn, terminal *os.File, stderr *Transcript) (answered bool) {
	defer context.AfterFunc(ctx, func() {
		_ = conn.Close()
		_ = terminal.SetReadDeadline(time.Now())
	})()
	var question prompt
	if err := json.NewDecoder(conn).Decode(&question); err != nil {
		return false
	}
	text := stderr.takeUnseen() + question.Text // a menu of second factors comes on standard error
	// A notice, such as a request to touch a security key, lasts until ssh ends the process that sent it.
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
		fmt.Fprint(conn, line)
	}
	return err == nil
}

// hideTyping turns the terminal's echo off. The result turns it on again, and so does a signal that ends the program.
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

// openTerminal returns this process's terminal, or nil. An executor's bridge has a session of its own,
// and so no terminal, so the parent's terminal is tried too.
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
