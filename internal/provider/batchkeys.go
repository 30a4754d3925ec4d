package provider

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/site/keys"
	"github.com/sortie-hpc/sortie/internal/system/lazy"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/request"
)

// smallestNode is the lowest count of cores that is taken to mean a whole node of a cluster.
const smallestNode = 16

// BatchKeys returns the keys that every batch scheduler takes, together with a scheduler's own keys.
// The marker starts each directive, as #SBATCH does. Generated names the directives that omit may leave out.
func BatchKeys(marker string, generated []string, own keys.Set) keys.Set {
	all := keys.Set{
		"exclusive":     func(p *site.Pool, v keys.Value) { p.Exclusive = v.Bool() },
		"partition":     func(p *site.Pool, v keys.Value) { p.Partition = v.Word() },
		"account":       func(p *site.Pool, v keys.Value) { p.Account = v.Text() },
		"directives":    func(p *site.Pool, v keys.Value) { p.Directives = v.Directives(marker) },
		"launcher":      func(p *site.Pool, v keys.Value) { p.Launcher = v.CommandStart() },
		"launcher_args": func(p *site.Pool, v keys.Value) { p.LauncherArgs = v.CommandStart() },
		"min_cpus":      func(p *site.Pool, v keys.Value) { p.CPUs, p.CPUsAreLeast = v.Count(), true },
		"omit": func(p *site.Pool, v keys.Value) {
			p.Omit = keys.Each(v, func(name keys.Value) string { return name.OneOf(generated...) })
		},
	}
	maps.Copy(all, own)
	return all
}

// Overrides is what the user's own directives say about the shape of a block. An empty text says nothing.
type Overrides struct {
	Array           bool // the directives ask for a job array
	Nodes, Walltime string
	// TimeUnit is the unit of a walltime that is a bare number: "m" or "s".
	TimeUnit string
}

// gpuCount matches a request for at least one GPU, as in --gpus=2 or ngpus=4.
var gpuCount = lazy.Regexp(`(\bn?gpus(-per-\w+)?[= ]|(^|\s)-G ?)([\w.-]+:)?[1-9]\d*($|[\s,:'"])`)

// CheckBatch checks the keys of [BatchKeys]. It takes the block's size and walltime from the overrides,
// because the scheduler obeys the user's directives, and the budget must count what is really granted.
func CheckBatch(d *keys.Draft, own Overrides) {
	if d.Has("cpus") && d.Has("min_cpus") {
		d.At("min_cpus").Refuse("min_cpus and cpus both say how many cores to ask for; keep one")
	}
	if !d.Has("exclusive") {
		d.Exclusive = !d.Has("cpus")
	}
	if cpus := d.At("cpus"); d.Has("cpus") && d.Exclusive && d.CPUs < smallestNode {
		cpus.Note("whole nodes are paid for, but %s keeps the tasks to %s of each; remove it, or add exclusive: false",
			cpus.Name(), task.Plural(d.CPUs, "core"))
	}
	if d.Launcher != "" && d.LauncherArgs != "" {
		d.At("launcher_args").Refuse("launcher_args is for sortie's own launcher; put the arguments in launcher")
	}
	if v := d.At("directives"); own.Array {
		v.Refuse("%s asks for a job array, but a block is one job; remove that, and set max_blocks", v.Name())
	}
	override(d, "nodes", &d.Nodes, own.Nodes, request.ParseCount)
	override(d, "walltime", &d.Walltime, own.Walltime, own.parseTime)
	if !d.Has("walltime") && d.Walltime == 0 {
		d.At("walltime").Refuse("pool %s has no walltime; say how long a block lasts, as in walltime: 1h", d.Name)
	}
	d.HasGPUs = slices.ContainsFunc(append([]string{d.Select, d.LauncherArgs}, d.Directives...), gpuCount().MatchString)
}

// override replaces the value of a key with the text that a directive gives, if there is one.
func override[T comparable](d *keys.Draft, key string, field *T, text string, parse func(string) (T, error)) {
	if text == "" {
		return
	}
	directives := d.At("directives")
	actual, err := parse(text)
	if err != nil {
		directives.Refuse("%s sets the %s to %q, but sortie needs one exact figure; give that, or remove the option",
			directives.Name(), key, text)
		return
	}
	if v := d.At(key); d.Has(key) && actual != *field {
		v.Note("%s has no effect: %s sets it to %v", v.Name(), directives.Name(), actual)
	}
	*field = actual
}

// parseTime reads a time as schedulers do, for which 30:00 is minutes and seconds.
func (o Overrides) parseTime(text string) (time.Duration, error) {
	switch {
	case strings.Contains(text, "-"): // it starts with days, which has only one meaning
	case strings.Count(text, ":") == 1:
		text = "0:" + text
	case !strings.Contains(text, ":"):
		text += o.TimeUnit
	}
	return keys.ParseTime(text)
}
