// Package ssh runs each block as one detached worker on a host, through the user's own ssh and its config.
// A host shares no files with the server. Start with [Kind]. The package transport/ssh makes the connections.
package ssh

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/transport/ssh"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

// maxConnections stays within a login node's limit on processes, and sshd's limit on logins in progress.
const maxConnections = 8

// Provider is a [provider.Provider]. A block's id is its host.
type Provider struct {
	connections chan struct{}
	// abandoned holds the canceled blocks whose hosts could not be reached. It maps each tag to the error.
	abandoned sync.Map
}

// New returns the ssh provider.
func New() provider.Provider { return &Provider{connections: make(chan struct{}, maxConnections)} }

// Script returns what the host runs.
func (*Provider) Script(block *provider.Block) (string, error) {
	return workerScript(block, `"$HOME"/`+ssh.CacheDir+"/HASH/sortie"), nil
}

// Submit copies the binary if the host lacks it, and starts the worker.
func (p *Provider) Submit(ctx context.Context, block *provider.Block, access *wire.Access) (string, error) {
	copying, mayExist := false, false
	err := p.connect(ctx, block, func(shell *ssh.Shell) (err error) {
		var installed string
		if block.Pool.Binary == "" {
			installed, err = shell.Install(func(int64) { copying = true })
		} else {
			_, err = shell.Run(":") // a failed login is then sure to have started nothing
		}
		if err == nil {
			mayExist = true
			_, err = shell.Run(startScript(block, installed, access))
		}
		return err
	})
	switch {
	case err == nil:
		return block.Host, nil
	case mayExist:
		return "", err
	case copying:
		err = fmt.Errorf("cannot copy sortie into ~/%s: %w", ssh.CacheDir, err)
	case errors.As(err, new(ssh.NoBinaryError)):
		err = fmt.Errorf("%s: %w", block.Host, err)
	}
	return "", &provider.Refusal{Words: err.Error()}
}

// Query never fails. A host that does not answer may only be cut off, so its block counts as running.
func (p *Provider) Query(ctx context.Context, _ string, blocks []*provider.Block) ([]provider.Status, error) {
	if deadline, ok := ctx.Deadline(); ok {
		// The answers of the other hosts must be back before the caller gives up.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)*3/4)
		defer cancel()
	}
	statuses := forEach(blocks, func(block *provider.Block) provider.Status { return p.status(ctx, block) })
	return slices.DeleteFunc(statuses, func(status provider.Status) bool { return status.Phase == "" }), nil
}

// status gives no phase for a block that the host does not know. It also rewrites a live worker's access file,
// so that the worker can find a server that has moved.
func (p *Provider) status(ctx context.Context, block *provider.Block) provider.Status {
	status := provider.Status{Tag: block.Tag, SchedulerID: hostOf(block)}
	if why, ok := p.abandoned.Load(block.Tag); ok {
		status.Phase, status.Reason = provider.Ended, fmt.Sprint("its host was given up: ", why)
		return status
	}
	renewal := ""
	if access, err := clusterdir.ReadAccess(block.AccessPath()); err == nil {
		renewal = writeAccess(access) + " || true"
	}
	answer, err := p.run(ctx, block, fmt.Sprintf(queryScript, renewal))
	switch {
	case err != nil:
		status.Phase, status.Reason = provider.Running, err.Error()
	case answer == "running":
		status.Phase = provider.Running
	case answer != "":
		status.Phase, status.Reason = provider.Ended, answer
	}
	return status
}

// Cancel returns once the workers have ended and their folders are gone. It gives up on a host that is down,
// because otherwise the cluster could never stop. A worker that is still alive there costs nothing, and exits
// when it finds that its block or its server has gone.
func (p *Provider) Cancel(ctx context.Context, blocks []*provider.Block) error {
	return errors.Join(forEach(blocks, func(block *provider.Block) error {
		_, givenUp := p.abandoned.LoadAndDelete(block.Tag)
		if givenUp {
			return nil
		}
		_, err := p.run(ctx, block, cancelScript)
		if errors.As(err, new(ssh.UnreachableError)) {
			p.abandoned.Store(block.Tag, err)
			return nil
		}
		return err
	})...)
}

// Log returns the end of the worker's log.
func (p *Provider) Log(ctx context.Context, block *provider.Block) string {
	text, _ := p.run(ctx, block, logScript)
	return text
}

// run runs a script about a block on its host, and returns what the script printed.
func (p *Provider) run(ctx context.Context, block *provider.Block, script string) (output string, err error) {
	err = p.connect(ctx, block, func(shell *ssh.Shell) error {
		output, err = shell.Run(preamble(block) + script)
		return err
	})
	return output, err
}

// connect waits for a free connection, and calls use with a shell on the block's host.
func (p *Provider) connect(ctx context.Context, block *provider.Block, use func(*ssh.Shell) error) error {
	select {
	case p.connections <- struct{}{}:
		defer func() { <-p.connections }()
		return ssh.Unattended(ctx, hostOf(block), use)
	case <-ctx.Done():
		return fmt.Errorf("%s was not asked, as other hosts were slow to answer ssh", hostOf(block))
	}
}

func hostOf(block *provider.Block) string { return cmp.Or(block.Host, block.SchedulerID) }

// forEach calls a function for all blocks at once. It starts the calls in a new order each time, so that
// the same silent hosts do not always take the connections first.
func forEach[T any](blocks []*provider.Block, call func(*provider.Block) T) []T {
	results := make([]T, len(blocks))
	var calls sync.WaitGroup
	for _, i := range rand.Perm(len(blocks)) {
		calls.Go(func() { results[i] = call(blocks[i]) })
	}
	calls.Wait()
	return results
}
