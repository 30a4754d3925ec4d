package pbs

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/system/posix"
)

// spoolFile is the ending of the output that PBS collects, and copies back only when the job has ended.
const spoolFile = ".pbs.log"

// optionNames maps each option of qsub to the name of the generated directive that it replaces.
var optionNames = map[byte]string{
	'A': "account", 'N': "name", 'S': "shell", 'e': "join", 'j': "join",
	'm': "mail", 'o': "output", 'q': "queue", 'r': "rerun",
}

// Script implements [provider.Provider].
func (p Provider) Script(block *provider.Block) (string, error) {
	pool := block.Pool
	if strings.ContainsAny(pool.Select, ", ") {
		return "", fmt.Errorf("the select %q holds a comma or a space; "+
			"join a chunk's resources with colons, and give the job's as directives", pool.Select)
	}
	own := ownSettings(pool)
	d := provider.Directives{Marker: marker, Omit: slices.AppendSeq(slices.Clone(pool.Omit), maps.Keys(own))}
	if own["nodes"] != "" { // PBS refuses this old form of request together with the new one
		d.Omit = append(d.Omit, "select", "place")
	}
	d.Value("shell", "-S ", "/bin/bash")
	d.Value("name", "-N ", block.Tag)
	d.Value("mail", "-m ", "n")
	d.Value("rerun", "-r ", "n")
	d.Value("join", "-j ", "oe")
	d.Value("output", "-o ", block.Path(spoolFile))
	if !slices.Contains(pool.Omit, "partition") {
		d.Value("queue", "-q ", pool.Partition)
	}
	d.Value("account", "-A ", pool.Account)
	seconds := int((pool.Walltime + time.Second - 1) / time.Second)
	if seconds > 0 {
		d.Value("walltime", "-l ", fmt.Sprintf("walltime=%02d:%02d:%02d", seconds/3600, seconds/60%60, seconds%60))
	}
	if p.torque {
		askTorque(&d, pool)
	} else {
		askPBS(&d, pool)
	}
	if block.After != "" {
		d.Value("depend", "-W ", "depend=afterany:"+block.After)
	}
	for _, line := range pool.Directives {
		d.Line(line)
	}

	log := posix.Quote(block.LogPath())
	head, flags := "exec >>"+log+" 2>&1\n", " --log="+log
	if seconds > 0 {
		head += fmt.Sprintf("sortie_until=$(($(date +%%s) + %d))\n", seconds)
		flags += ` --until="$sortie_until"`
	}
	if pool.Launcher != "" { // in case the launcher is PALS, where the end of one worker would end the others
		head += "export PALS_ABORT_ON_FAILURE=0\n"
	}
	if pool.CPUsAreLeast || pool.Exclusive {
		flags += " --whole"
	}
	body, err := block.BatchBody(flags)
	if err != nil {
		return "", err
	}
	return d.Script(head + body)
}

func askPBS(d *provider.Directives, pool *site.Pool) {
	resources := []resource{{"ncpus", pool.CPUs, ""}, {"ngpus", pool.GPUs, ""}, memory(pool)}
	d.Value("select", "-l ", "select="+chunk(d, pool, resources...))
	// Without scatter, several chunks can land on one host.
	if pool.Exclusive && !slices.Contains(d.Omit, "exclusive") {
		d.Value("place", "-l ", "place=scatter:excl")
	} else if pool.Nodes > 1 {
		d.Value("place", "-l ", "place=scatter")
	}
}

func askTorque(d *provider.Directives, pool *site.Pool) {
	d.Value("nodes", "-l ", "nodes="+chunk(d, pool, resource{"ppn", pool.CPUs, ""}, resource{"gpus", pool.GPUs, ""}))
	if pool.Mem > 0 { // Torque counts it for the whole job
		d.Value("mem", "-l ", fmt.Sprintf("mem=%dmb", memory(pool).count*pool.Nodes))
	}
	if pool.Exclusive {
		d.Flag("exclusive", "-n")
	}
}

type resource struct {
	name  string
	count int
	unit  string
}

func memory(pool *site.Pool) resource {
	return resource{"mem", int((pool.Mem + 1<<20 - 1) >> 20), "mb"}
}

// chunk writes the count of nodes, and what each node must have. The pool's Select wins over the pool's size.
func chunk(d *provider.Directives, pool *site.Pool, resources ...resource) string {
	text, more := fmt.Sprint(pool.Nodes), ":"+strings.TrimPrefix(pool.Select, ":")
	for _, r := range resources {
		if r.count > 0 && !slices.Contains(d.Omit, r.name) && !strings.Contains(more, ":"+r.name+"=") {
			text += fmt.Sprintf(":%s=%d%s", r.name, r.count, r.unit)
		}
	}
	return strings.TrimSuffix(text+more, ":")
}

// ownSettings returns the options and resources in the user's directives, by the names that omit uses.
// Each of them takes the place of the generated directive of that name.
func ownSettings(pool *site.Pool) map[string]string {
	settings := map[string]string{}
	words := append(pool.DirectiveWords(), "")
	for i, word := range words {
		if len(word) < 2 || word[0] != '-' {
			continue
		}
		value := cmp.Or(word[2:], words[i+1])
		if word[1] != 'l' && word[1] != 'W' {
			settings[optionNames[word[1]]] = value
			continue
		}
		for setting := range strings.SplitSeq(value, ",") {
			name, amount, _ := strings.Cut(setting, "=")
			settings[name] = amount
		}
	}
	return settings
}
