package slurm

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/site"
)

// longNames gives the long form of each short option of sbatch that sortie needs to recognize.
var longNames = map[byte]string{
	'A': "account", 'C': "constraint", 'D': "chdir", 'G': "gpus", 'J': "job-name", 'M': "clusters", 'N': "nodes",
	'a': "array", 'c': "cpus-per-task", 'd': "dependency", 'e': "error", 'k': "no-kill", 'n': "ntasks", 'o': "output",
	'p': "partition", 'q': "qos", 's': "oversubscribe", 't': "time", 'x': "exclude",
}

// replaces maps an option to the generated directive, of another name, that conflicts with it.
var replaces = map[string]string{
	"mem-per-cpu": "mem", "mem-per-gpu": "mem", "cpus-per-gpu": "cpus-per-task",
	"gpus": "gpus-per-node", "gpus-per-task": "gpus-per-node", "gpus-per-socket": "gpus-per-node",
	"requeue": "no-requeue", "oversubscribe": "exclusive", "tasks-per-node": "ntasks-per-node", "cluster": "clusters",
}

// Script implements [provider.Provider].
func (Provider) Script(block *provider.Block) (string, error) {
	pool := block.Pool
	own := ownOptions(pool)
	d := provider.Directives{Marker: marker, Omit: slices.Concat(pool.Omit, overridden(own, pool.Nodes))}
	value := func(name, value string) { d.Value(name, "--"+name+"=", value) }
	flag := func(name string) { d.Flag(name, "--"+name) }

	value("job-name", block.Tag)
	value("output", strings.ReplaceAll(block.LogPath(), "%", "%%"))
	value("nodes", count(pool.Nodes))
	value("time", count(int((pool.Walltime+time.Minute-1)/time.Minute)))
	value("ntasks-per-node", "1")
	if pool.Exclusive {
		flag("exclusive")
	}
	value("partition", pool.Partition)
	value("account", pool.Account)
	value("qos", pool.QOS)
	value("constraint", pool.Constraint)
	value("clusters", pool.Clusters)
	if !strings.Contains(pool.Gres+own["gres"], "gpu") {
		value("gpus-per-node", count(pool.GPUs))
	}
	value("gres", pool.Gres)
	value("mem", size(pool.Mem))
	value("cpus-per-task", count(pool.CPUs))
	flag("no-kill")
	flag("no-requeue")
	for _, line := range pool.Directives {
		d.Line(line)
	}

	// These two directives extend the user's own, so they come last and repeat the user's values.
	d.Omit = pool.Omit
	extend := func(name, more string) { value(name, strings.Trim(own[name]+","+more, ",")) }
	if block.After != "" {
		extend("dependency", "afterany:"+parseID(block.After).number)
	}
	var excluded []string
	for _, host := range block.Exclude {
		excluded = append(excluded, provider.ShortName(host))
	}
	if excluded != nil {
		extend("exclude", strings.Join(excluded, ","))
	}

	body, err := block.BatchBody("")
	if err != nil {
		return "", err
	}
	if pool.Launcher != "" { // in case it is srun: one task that runs out of memory must not end every worker
		body = "export " + oomKillVariable + "=0\n" + body
	}
	return d.Script(body)
}

// ownOptions returns the options in the user's directives, by their long names.
func ownOptions(pool *site.Pool) map[string]string {
	options := map[string]string{}
	awaiting := "" // an option whose value may be the next word
	for _, word := range pool.DirectiveWords() {
		name, value := awaiting, word
		if long, ok := strings.CutPrefix(word, "--"); ok {
			name, value, _ = strings.Cut(long, "=")
		} else if len(word) > 1 && word[0] == '-' {
			name, value = longNames[word[1]], word[2:]
		}
		options[name] = value
		awaiting = ""
		if value == "" {
			awaiting = name
		}
	}
	return options
}

// overridden names the generated directives that the user's own directives replace.
func overridden(own map[string]string, nodes int) (names []string) {
	for name, value := range own {
		names = append(names, name, replaces[name])
		if name == "ntasks" && value != count(nodes) {
			names = append(names, "ntasks-per-node")
		}
	}
	return names
}

// count writes a number. It writes 0 as "", so that no directive is generated.
func count(n int) string {
	if n == 0 {
		return ""
	}
	return strconv.Itoa(n)
}

func size(bytes int64) string {
	switch {
	case bytes == 0:
		return ""
	case bytes%(1<<30) == 0:
		return fmt.Sprint(bytes>>30, "g")
	default:
		return fmt.Sprint((bytes+1<<20-1)>>20, "m")
	}
}
