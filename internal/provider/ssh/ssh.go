// Package ssh runs each block as one detached worker on a host, through the user's own ssh and its
// config. A host needs Linux, /bin/sh and the tools of busybox, and shares no files with the server.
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
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

// mostConnections keeps within a login node's cap on processes, and sshd's on logins that are under way.
const mostConnections = 8

// Provider is a [provider.Provider]. A block's id is its host.
type Provider struct {
	connections chan struct{}
	// abandoned holds, by tag, why the host of a canceled block could not be told.
	abandoned sync.Map
}

// New returns a provider.
func New() *Provider { return &Provider{connections: make(chan struct{}, mostConnections)} }

// Script returns what the host runs.
func (*Provider) Script(block *provider.Block) (string, error) {
	binary := `"$HOME"/` + CacheDir + "/HASH/sortie"
	if block.Pool.Binary != "" {
		binary = provider.QuotePOSIX(block.Pool.Binary)
	}
	return workerScript(block, binary), nil
}

// Submit copies the binary if the host lacks it, and starts the worker.
func (p *Provider) Submit(ctx context.Context, block *provider.Block, access *wire.Access) (string, error) {
	write, err := writeAccess(access)
	if err != nil {
		return "", &provider.Refusal{Words: err.Error()}
	}
	binary, err := p.installBinary(ctx, block)
	if err != nil {
		return "", &provider.Refusal{Words: err.Error()}
	}
	if _, err := p.ask(ctx, block.Host, startScript(block, binary, write)); err != nil {
		return "", err
	}
	return block.Host, nil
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

// status has no phase for a block that the host does not know. A live worker's access file is
// renewed on the way, so that it finds a server that has moved.
func (p *Provider) status(ctx context.Context, block *provider.Block) provider.Status {
	status := provider.Status{Tag: block.Tag, SchedulerID: hostOf(block)}
	if why, ok := p.abandoned.Load(block.Tag); ok {
		status.Phase, status.Reason = provider.Ended, fmt.Sprint("its host was given up: ", why)
		return status
	}
	renewal := ""
	if access, err := clusterdir.ReadAccess(block.AccessPath()); err == nil {
		if write, err := writeAccess(access); err == nil {
			renewal = write + " || true"
		}
	}
	switch answer, err := p.ask(ctx, hostOf(block), preamble(block)+fmt.Sprintf(queryScript, renewal)); {
	case err != nil:
		status.Phase, status.Reason = provider.Running, err.Error()
	case answer == "running":
		status.Phase = provider.Running
	case answer != "":
		status.Phase, status.Reason = provider.Ended, answer
	}
	return status
}

// Cancel returns once the workers have ended, and their folders are gone. It gives up on a host
// that is down, or the cluster could never stop. A worker that is alive there costs nothing, and
// exits when it finds that its block or its server has gone.
func (p *Provider) Cancel(ctx context.Context, blocks []*provider.Block) error {
	return errors.Join(forEach(blocks, func(block *provider.Block) error {
		if _, told := p.abandoned.LoadAndDelete(block.Tag); told {
			return nil
		}
		_, err := p.ask(ctx, hostOf(block), preamble(block)+cancelScript)
		if _, down := errors.AsType[unreachableError](err); down {
			p.abandoned.Store(block.Tag, err)
			return nil
		}
		return err
	})...)
}

// Log returns the end of the worker's log.
func (p *Provider) Log(ctx context.Context, block *provider.Block) string {
	text, _ := p.ask(ctx, hostOf(block), preamble(block)+logScript)
	return text
}

func hostOf(block *provider.Block) string { return cmp.Or(block.Host, block.SchedulerID) }

// forEach visits all blocks at once. It starts them in a new order each time, so that the same
// silent hosts do not always take the connections first.
func forEach[T any](blocks []*provider.Block, visit func(*provider.Block) T) []T {
	results := make([]T, len(blocks))
	var visits sync.WaitGroup
	for _, i := range rand.Perm(len(blocks)) {
		visits.Go(func() { results[i] = visit(blocks[i]) })
	}
	visits.Wait()
	return results
}
