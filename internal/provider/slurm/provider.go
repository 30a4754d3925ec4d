package slurm

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/system/environ"
	"github.com/sortie-hpc/sortie/internal/system/hardware"
	"github.com/sortie-hpc/sortie/internal/system/lazy"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

// Provider gets blocks with sbatch, squeue and scancel.
type Provider struct{}

// New returns the Slurm provider.
func New() provider.Provider { return Provider{} }

// jobID is written as sbatch --parsable writes it: NUMBER, or NUMBER;CLUSTER if the cluster is not the default.
type jobID struct{ number, cluster string }

func parseID(text string) jobID {
	number, cluster, _ := strings.Cut(text, ";")
	return jobID{number, cluster}
}

func (id jobID) String() string { return strings.TrimSuffix(id.number+";"+id.cluster, ";") }

// numbersByCluster groups job ids, because one call of a Slurm client reaches only one cluster.
func numbersByCluster(ids []string) map[string][]string {
	numbers := map[string][]string{}
	for _, text := range ids {
		id := parseID(text)
		numbers[id.cluster] = append(numbers[id.cluster], id.number)
	}
	return numbers
}

// These match what sbatch prints.
var (
	// submitted also accepts the long form of the id, because some sites' wrappers drop --parsable.
	submitted = lazy.Regexp(`(?m)^(?:Submitted batch job )?(\d+)(?:(?:;| on cluster )(\S+))?\s*$`)
	// doubtful is a failure after which the job may exist anyway.
	doubtful = lazy.Regexp(`(?i)timed out|zero bytes|unexpected (missing socket|message)|` +
		`(send|receive|shutdown) failure|connection reset|broken pipe`)
	passing = lazy.Regexp(`(?i)MaxSubmit|GrpSubmit|accounting/QOS policy|temporarily|connect failure|try again|` +
		`standby mode|partition not available|submissions disabled|rate limit|talking to the database`)
	// lasting is a limit of the "accounting/QOS policy" that the job exceeds by itself, so waiting does not help.
	lasting = lazy.Regexp(`(QOS|Assoc)(Min|Max\w*Per(Job|Node)|Max(Cpu|Node|Memory|GRES)\w*|Grp\w*Minutes)`)
)

// Submit implements [provider.Provider].
func (p Provider) Submit(ctx context.Context, block *provider.Block, access *wire.Access) (string, error) {
	if err := provider.SaveScript(p, block); err != nil {
		return "", err
	}
	// A block is found again by its name, so the name goes on the command line, where no directive can change it.
	argv := []string{"sbatch", "--parsable", "--job-name=" + block.Tag, block.Path(provider.ScriptFile)}
	defaults := userDefaults(block.Pool)
	env := append(clientEnv(os.Environ()), defaults...)
	reply, err := provider.Command{Argv: argv, Env: env, Dir: block.Dir}.Run(ctx)
	if err != nil {
		return "", err
	}
	groups, err := provider.ReadSubmission(reply, submitted(), doubtful())
	words := reply.Words()
	simpler := *block
	switch {
	case err == nil:
		return jobID{groups[0], groups[1]}.String(), nil
	case !errors.As(err, new(*provider.Refusal)):
		return "", err
	case block.After != "" && strings.Contains(words, "Job dependency problem"):
		simpler.After = "" // the earlier block has ended, and Slurm has forgotten it
	case len(block.Exclude) > 0 && strings.Contains(words, "Invalid node name"):
		simpler.Exclude = nil // Slurm knows these hosts by other names
	default:
		mayPass := passing().MatchString(words) && !lasting().MatchString(words)
		if defaults != nil {
			words += " (it also took " + strings.Join(environ.Names(defaults), ", ") + " from your environment)"
		}
		return "", &provider.Refusal{Words: words, Passing: mayPass}
	}
	return p.Submit(ctx, &simpler, access)
}

// Cancel implements [provider.Provider].
func (p Provider) Cancel(ctx context.Context, blocks []*provider.Block) error {
	return provider.CancelJobs(ctx, p, blocks, func(ids []string) (failure error) {
		for cluster, numbers := range numbersByCluster(ids) {
			reply, err := call(ctx, cluster, append([]string{"scancel"}, numbers...)...)
			failure = errors.Join(failure, cmp.Or(err, cancelError(reply)))
		}
		return failure
	})
}

var alreadyGone = lazy.Regexp(`(?m)^.*(Invalid job id|already complet|already finished).*$`)

// cancelError reads the message as well as the exit code, because some versions exit with 0 after a failure.
func cancelError(reply provider.Reply) error {
	rest := strings.TrimSpace(alreadyGone().ReplaceAllString(reply.Stderr, ""))
	if strings.Contains(rest, "Kill job error") || reply.Code != 0 && (rest != "" || reply.Stderr == "") {
		return errors.New(reply.Words())
	}
	return nil
}

// call runs a Slurm client against a cluster, or against the default one.
func call(ctx context.Context, cluster string, argv ...string) (provider.Reply, error) {
	if cluster != "" {
		argv = slices.Insert(argv, 1, "--clusters="+cluster)
	}
	return provider.Command{Argv: argv, Env: append(clientEnv(os.Environ()), "SLURM_TIME_FORMAT=%s")}.Run(ctx)
}

// clientEnv leaves out the variables that would filter a query, override a directive, or leak into the new job.
func clientEnv(environ []string) []string {
	prefixes := []string{"SBATCH_", "SRUN_", "SALLOC_", "SQUEUE_", "SACCT_", "SCANCEL_", "SCONTROL_"}
	return withoutOptions(environ, append(prefixes, hardware.GPUVariables...)...)
}

// userDefaults returns the user's own SBATCH_ variables that say who pays for a job and where it goes.
// They would win over the script's directives, so each is kept only if the pool does not give that option.
func userDefaults(pool *site.Pool) (kept []string) {
	own := ownOptions(pool)
	for option, named := range map[string]string{
		"account": pool.Account, "partition": pool.Partition, "qos": pool.QOS, "constraint": pool.Constraint,
		"clusters": pool.Clusters + own["cluster"], "reservation": "", "wckey": "",
	} {
		if named == "" && own[option] == "" {
			kept = append(kept, environ.Own("SBATCH_"+strings.ToUpper(option))...)
		}
	}
	slices.Sort(kept)
	return kept
}
