package local

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/system/posix"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

const (
	// exitFile is the ending of the file where a block's script leaves its exit code.
	exitFile = ".exit"
	// gracePeriod is how long workers have to end their tasks before they are killed.
	gracePeriod = 10 * time.Second
)

// Kind describes the server's own host to the rest of sortie, as a source of blocks.
var Kind = &provider.Kind{Name: "local", Traits: site.Traits{OnServerHost: true}, New: New, Programs: []string{"bash"}}

// Provider runs each block as a script on this host. The script leads a session of its own.
type Provider struct{}

// New returns the local provider.
func New() provider.Provider { return Provider{} }

// Script implements [provider.Provider].
func (Provider) Script(block *provider.Block) (string, error) {
	choice, err := block.ChooseBinary()
	if err != nil {
		return "", err
	}
	var workers strings.Builder
	args := posix.Quote(block.WorkerArgs(block.AccessPath())...)
	for place := range block.Pool.Nodes {
		fmt.Fprintf(&workers, "\"$sortie\" %s --sharing=%d --place=%d &\n", args, block.Pool.Nodes, place)
	}
	return "#!/bin/bash\nsortie_exit=" + posix.Quote(block.Path(exitFile)) + "\n" +
		`trap 'echo $? >"$sortie_exit"' EXIT` + "\n" + choice + block.Prepare() +
		"trap wait TERM\n" + // the block lasts until its last worker has gone
		workers.String() + "wait\n", nil
}

// Submit implements [provider.Provider].
func (p Provider) Submit(_ context.Context, block *provider.Block, _ *wire.Access) (string, error) {
	if err := provider.SaveScript(p, block); err != nil {
		return "", err
	}
	log, err := os.OpenFile(block.LogPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return "", provider.RefuseUnwritten(err)
	}
	defer log.Close()
	command := exec.Command("bash", block.Path(provider.ScriptFile))
	command.Dir = block.Dir
	command.Stdout, command.Stderr = log, log
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := command.Start(); err != nil {
		return "", &provider.Refusal{Words: err.Error(), Passing: errors.Is(err, syscall.EAGAIN)}
	}
	started, _ := leaderAt(command.Process.Pid) // before Wait, which frees the pid
	go func() { _ = command.Wait() }()
	return started.String(), nil
}

// Query implements [provider.Provider]. A block that an earlier server started on another host
// counts as running until it has left its exit code.
func (Provider) Query(_ context.Context, _ string, blocks []*provider.Block) (answer []provider.Status, _ error) {
	for _, block := range blocks {
		l, known := leaderOf(block)
		status := provider.Status{Tag: block.Tag, SchedulerID: l.String(), Phase: provider.Running}
		if !l.alive() {
			switch code := provider.Tail(block.Path(exitFile)); {
			case code != "":
				status.SchedulerID = block.SchedulerID
				status.Phase, status.Reason = provider.Ended, "exit code "+code
			case known && !l.here():
				status.Reason = "on " + l.host
			default:
				continue
			}
		}
		answer = append(answer, status)
	}
	return answer, nil
}

// Cancel implements [provider.Provider].
func (Provider) Cancel(ctx context.Context, blocks []*provider.Block) (failure error) {
	var ending []leader
	for _, block := range blocks {
		l, known := leaderOf(block)
		if known && !l.here() && provider.Tail(block.Path(exitFile)) == "" {
			failure = errors.Join(failure,
				fmt.Errorf("block %s runs on %s; end it there with `kill -- -%d`", block.Tag, l.host, l.pid))
		}
		l.signal(syscall.SIGTERM)
		ending = append(ending, l)
	}
	ctx, cancel := context.WithTimeout(ctx, gracePeriod)
	defer cancel()
	for _, l := range ending {
		for l.alive() && ctx.Err() == nil {
			time.Sleep(10 * time.Millisecond)
		}
		l.signal(syscall.SIGKILL)
	}
	if failure == nil {
		provider.RemoveFiles(blocks, exitFile)
	}
	return failure
}

// Log implements [provider.Provider].
func (Provider) Log(_ context.Context, block *provider.Block) string {
	return provider.Tail(block.LogPath())
}
