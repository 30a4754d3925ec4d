package pbs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/system/environ"
	"github.com/sortie-hpc/sortie/internal/system/lazy"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

// Provider gets blocks with qsub, qstat and qdel.
type Provider struct{ torque bool }

// What qsub and qdel print.
var (
	submitted = lazy.Regexp(`(?m)^(\d+(?:\.[\w.@-]+)?)\s*$`)
	doubtful  = lazy.Regexp(`(?i)timed out|time out|timeout|end of file|premature end|protocol (error|failure)|communication failure|connection reset|broken pipe`)
	passing   = lazy.Regexp(`(?i)would exceed|maximum number of jobs|cannot connect to server|try again|temporarily|` +
		`queue is not enabled|server shutting down|no free connections|connection table full`)
	badDepend = lazy.Regexp(`(?i)job has finished|unknown job id|dependency`)
	// A job that is exiting cannot be deleted, and need not be.
	alreadyGone = lazy.Regexp(`(?im)^.*(unknown job id|nonexistent job id|job has finished|invalid for state of job).*$`)
)

// Submit implements [provider.Provider].
func (p Provider) Submit(ctx context.Context, block *provider.Block, access *wire.Access) (string, error) {
	if err := provider.SaveScript(p, block); err != nil {
		return "", err
	}
	// The name is how a block is found again, so it is given where no directive can change it.
	argv := []string{"qsub", "-N", block.Tag, block.Path(provider.ScriptFile)}
	env := environ.Without(os.Environ(), []string{"PBS_DPREFIX"}) // with it, qsub would pass over every #PBS line
	reply, err := provider.Command{Argv: argv, Env: env, Dir: block.Dir}.Run(ctx)
	if err != nil {
		return "", err
	}
	id, err := readSubmission(reply)
	if refusal, refused := errors.AsType[*provider.Refusal](err); refused && block.After != "" && badDepend().MatchString(refusal.Words) {
		simpler := *block
		simpler.After = "" // that block has ended already
		return p.Submit(ctx, &simpler, access)
	}
	return id, err
}

func readSubmission(reply provider.Reply) (id string, err error) {
	if ids := submitted().FindAllStringSubmatch(reply.Stdout, -1); reply.Code == 0 && len(ids) > 0 {
		return ids[len(ids)-1][1], nil
	}
	switch words := reply.Words(); {
	case reply.Code == 0:
		return "", fmt.Errorf("qsub named no job: %s", words)
	case reply.Unexplained() || doubtful().MatchString(words):
		return "", reply.Err()
	default:
		words, _, _ = strings.Cut(words, "\nusage:")
		return "", &provider.Refusal{Words: words, Passing: passing().MatchString(words)}
	}
}

// Cancel implements [provider.Provider].
func (p Provider) Cancel(ctx context.Context, blocks []*provider.Block) error {
	ids, failure := provider.SchedulerIDs(ctx, p, blocks)
	if len(ids) > 0 {
		reply, err := provider.Command{Argv: append([]string{"qdel"}, ids...)}.Run(ctx)
		failure = errors.Join(failure, cmp.Or(err, deletionError(reply)))
	}
	if failure == nil {
		provider.RemoveFiles(blocks)
	}
	return failure
}

func deletionError(reply provider.Reply) error {
	if reply.Stderr != "" && strings.TrimSpace(alreadyGone().ReplaceAllString(reply.Stderr, "")) == "" {
		return nil
	}
	return reply.Err()
}

// Log implements [provider.Provider].
func (Provider) Log(_ context.Context, block *provider.Block) string {
	return strings.TrimSpace(provider.Tail(block.LogPath()) + "\n" + provider.Tail(block.Path(spoolFile)))
}
