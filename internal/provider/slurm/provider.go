package slurm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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

// jobID is written as sbatch --parsable does: NUMBER, or NUMBER;CLUSTER on another cluster than the default.
type jobID struct{ number, cluster string }

func parseID(text string) jobID {
	number, cluster, _ := strings.Cut(text, ";")
	return jobID{number, cluster}
}

func (id jobID) String() string { return strings.TrimSuffix(id.number+";"+id.cluster, ";") }

// What sbatch prints. The long form of the id is for site wrappers that drop --parsable.
var (
	submitted = lazy.Regexp(`(?m)^(?:Submitted batch job )?(\d+)(?:(?:;| on cluster )(\S+))?\s*$`)
	doubtful  = lazy.Regexp(`(?i)timed out|zero bytes|unexpected (missing socket|message)|(send|receive|shutdown) failure|connection reset|broken pipe`)
	passing   = lazy.Regexp(`(?i)MaxSubmit|GrpSubmit|accounting/QOS policy|temporarily|connect failure|try again|standby mode|` +
		`partition not available|submissions disabled|rate limit|talking to the database`)
	// lasting are the limits behind "accounting/QOS policy" that the job itself is over.
	lasting = lazy.Regexp(`(QOS|Assoc)(Min|Max\w*Per(Job|Node)|Max(Cpu|Node|Memory|GRES)\w*|Grp\w*Minutes)`)
)

// Submit implements [provider.Provider].
func (p Provider) Submit(ctx context.Context, block *provider.Block, access *wire.Access) (string, error) {
	if err := provider.SaveScript(p, block); err != nil {
		return "", err
	}
	// The name is how a block is found again, so it is given where no directive can change it.
	argv := []string{"sbatch", "--parsable", "--job-name=" + block.Tag, block.Path(provider.ScriptFile)}
	defaults := userDefaults(block.Pool)
	env := append(clientEnv(os.Environ()), defaults...)
	reply, err := provider.Command{Argv: argv, Env: env, Dir: block.Dir}.Run(ctx)
	if err != nil {
		return "", err
	}
	if ids := submitted().FindAllStringSubmatch(reply.Stdout, -1); reply.Code == 0 && len(ids) > 0 {
		last := ids[len(ids)-1]
		return jobID{last[1], last[2]}.String(), nil
	}
	words, simpler := reply.Words(), *block
	switch {
	case reply.Code == 0:
		return "", fmt.Errorf("sbatch named no job: %s", words)
	case reply.Unexplained() || doubtful().MatchString(words):
		return "", reply.Err()
	case block.After != "" && strings.Contains(words, "Job dependency problem"):
		simpler.After = "" // that block has ended, and is forgotten
	case len(block.Exclude) > 0 && strings.Contains(words, "Invalid node name"):
		simpler.Exclude = nil // Slurm knows these hosts by other names
	default:
		refusal := &provider.Refusal{Words: words, Passing: passing().MatchString(words) && !lasting().MatchString(words)}
		if defaults != nil {
			refusal.Words += " (it also took " + strings.Join(environ.Names(defaults), ", ") + " from your environment)"
		}
		return "", refusal
	}
	return p.Submit(ctx, &simpler, access)
}

// Cancel implements [provider.Provider].
func (p Provider) Cancel(ctx context.Context, blocks []*provider.Block) error {
	ids, failure := provider.SchedulerIDs(ctx, p, blocks)
	numbers := map[string][]string{}
	for _, text := range ids {
		id := parseID(text)
		numbers[id.cluster] = append(numbers[id.cluster], id.number)
	}
	for cluster, each := range numbers {
		reply, err := call(ctx, cluster, append([]string{"scancel"}, each...)...)
		failure = errors.Join(failure, cmp.Or(err, cancelError(reply)))
	}
	if failure == nil {
		provider.RemoveFiles(blocks)
	}
	return failure
}

var alreadyGone = lazy.Regexp(`(?m)^.*(Invalid job id|already complet|already finished).*$`)

// cancelError reads the words as well as the code, as some versions exit with 0 after a failure.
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

// clientEnv leaves out what would filter a query, override a directive, or pass for the new job's own.
func clientEnv(environ []string) []string {
	prefixes := []string{"SBATCH_", "SRUN_", "SALLOC_", "SQUEUE_", "SACCT_", "SCANCEL_", "SCONTROL_"}
	return withoutOptions(environ, append(prefixes, hardware.GPUVariables...)...)
}

// userDefaults are the user's own SBATCH_ variables that say who pays for a job and where it goes.
// They would win over the script's directives, so each is kept only if the pool names no such thing.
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
