package pbs

import (
	"cmp"
	"context"
	"errors"
	"os"
	"strings"

	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/system/environ"
	"github.com/sortie-hpc/sortie/internal/system/lazy"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

// Provider gets blocks with qsub, qstat and qdel.
type Provider struct{ torque bool }

// These match what qsub and qdel print.
var (
	submitted = lazy.Regexp(`(?m)^(\d+(?:\.[\w.@-]+)?)\s*$`)
	// doubtful is a failure after which the job may exist anyway.
	doubtful = lazy.Regexp(`(?i)timed out|time out|timeout|end of file|premature end|protocol (error|failure)|` +
		`communication failure|connection reset|broken pipe`)
	passing = lazy.Regexp(`(?i)would exceed|maximum number of jobs|cannot connect to server|try again|temporarily|` +
		`queue is not enabled|server shutting down|no free connections|connection table full`)
	badDepend = lazy.Regexp(`(?i)job has finished|unknown job id|dependency`)
	// A job that is exiting cannot be deleted, and need not be.
	alreadyGone = lazy.Regexp(
		`(?im)^.*(unknown job id|nonexistent job id|job has finished|invalid for state of job).*$`)
)

// Submit implements [provider.Provider].
func (p Provider) Submit(ctx context.Context, block *provider.Block, access *wire.Access) (string, error) {
	if err := provider.SaveScript(p, block); err != nil {
		return "", err
	}
	// A block is found again by its name, so the name goes on the command line, where no directive can change it.
	argv := []string{"qsub", "-N", block.Tag, block.Path(provider.ScriptFile)}
	env := environ.Without(os.Environ(), []string{"PBS_DPREFIX"}) // it would make qsub ignore every #PBS line
	reply, err := provider.Command{Argv: argv, Env: env, Dir: block.Dir}.Run(ctx)
	if err != nil {
		return "", err
	}
	id, err := readSubmission(reply)
	refusal, refused := errors.AsType[*provider.Refusal](err)
	if refused && block.After != "" && badDepend().MatchString(refusal.Words) {
		simpler := *block
		simpler.After = "" // the earlier block has ended already
		return p.Submit(ctx, &simpler, access)
	}
	return id, err
}

func readSubmission(reply provider.Reply) (id string, err error) {
	groups, err := provider.ReadSubmission(reply, submitted(), doubtful())
	if err == nil {
		return groups[0], nil
	}
	if refusal, refused := errors.AsType[*provider.Refusal](err); refused {
		refusal.Words, _, _ = strings.Cut(refusal.Words, "\nusage:")
		refusal.Passing = passing().MatchString(refusal.Words)
	}
	return "", err
}

// Cancel implements [provider.Provider].
func (p Provider) Cancel(ctx context.Context, blocks []*provider.Block) error {
	return provider.CancelJobs(ctx, p, blocks, func(ids []string) error {
		reply, err := provider.Command{Argv: append([]string{"qdel"}, ids...)}.Run(ctx)
		return cmp.Or(err, deletionError(reply))
	})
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
