package sitefile

import (
	"cmp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/site/yamlfile"
	"github.com/sortie-hpc/sortie/internal/system/lazy"
)

// directives reads a list of lines or a block of them, with or without the scheduler's prefix.
func (v value) directives(provider string) []string {
	prefix := "#PBS"
	if provider == site.Slurm {
		prefix = "#SBATCH"
	}
	var directives []string
	for _, element := range v.Value.OneOrMany() {
		at := v.part(element)
		if element.Kind == yamlfile.Null {
			at.refuse("%s has no value, and YAML reads a bare %s as a comment; leave %[2]s out, or put quotes around the line", v.Name(), prefix)
			continue
		}
		text, _ := at.text()
		for line := range strings.Lines(text) {
			line = strings.TrimPrefix(strings.TrimSpace(line), prefix)
			switch line = at.part(&yamlfile.Node{Kind: yamlfile.Scalar, Text: line}).line(); {
			case line == "" || provider == "":
			case strings.Contains(line, `\n`):
				at.refuse(`%s holds \n, which starts a new line only inside double quotes; use those`, v.Name())
			case !strings.HasPrefix(line, "-"):
				at.refuse("%q is not a %s option, which starts with a dash; correct it, or move a command to setup", line, prefix)
			default:
				if variable := shellName().FindString(line); variable != "" {
					v.file.Note(at.Line, "%s in %s is not expanded, as no shell reads a directive", variable, v.Name())
				}
				directives = append(directives, line)
			}
		}
	}
	return directives
}

// omitted reads names of the directives that a provider writes.
func (v value) omitted(provider string) []string {
	names := "shell name mail rerun join output queue account walltime select ncpus ngpus mem place exclusive nodes ppn gpus depend"
	if provider == site.Slurm {
		names = "output nodes time ntasks-per-node exclusive partition account qos constraint clusters gpus-per-node gres mem " +
			"cpus-per-task no-kill no-requeue dependency exclude"
	}
	return each(v, func(name value) string { return name.oneOf(strings.Fields(names)...) })
}

var arrayOptions = map[string][]string{site.Slurm: {"--array", "-a"}, site.PBS: {"-J"}, site.Torque: {"-t"}}

// heedDirectives takes a block's size and length from directives that set them. The scheduler
// obeys those, as they come last, and the budget must count what it really grants.
func (d draft) heedDirectives() {
	if _, array := d.Directive(arrayOptions[d.Provider]...); array {
		v := d.given["directives"]
		v.refuse("%s asks for a job array, but a block is one job; remove that, and set max_blocks", v.Name())
	}
	nodes, walltime := d.Nodes, d.Walltime
	nodesText, _ := d.Directive("--nodes", "-N")
	timeText, _ := d.Directive("--time", "-t")
	if d.Provider != site.Slurm {
		nodesText, timeText = cmp.Or(d.resource("select"), d.resource("nodes")), d.resource("walltime")
	}
	if nodesText != "" {
		if nodes = countNodes(nodesText); nodes == 0 {
			d.refuseDirective(nodesText, "nodes")
			return
		}
	}
	if timeText != "" {
		if walltime = schedulerTime(timeText, d.Provider); walltime == 0 {
			d.refuseDirective(timeText, "walltime")
			return
		}
	}
	d.noteOverruled("nodes", nodes != d.Nodes, nodes)
	d.noteOverruled("walltime", walltime != d.Walltime, walltime)
	d.Nodes, d.Walltime = nodes, walltime
}

func (d draft) refuseDirective(text, name string) {
	v := d.given["directives"]
	v.refuse("%s sets the %s to %q, but sortie needs one exact figure; give that, or remove the option", v.Name(), name, text)
}

func (d draft) noteOverruled(name string, differs bool, actual any) {
	if v, given := d.given[name]; given && differs {
		d.file.Note(v.Line, "%s has no effect: %s sets it to %v", v.Name(), d.given["directives"].Name(), actual)
	}
}

// resource finds the last value of a PBS resource, as in -l walltime=1:00:00,mem=4gb.
func (d draft) resource(name string) (text string) {
	for _, word := range strings.FieldsFunc(strings.Join(d.Directives, " "), func(r rune) bool { return r == ' ' || r == ',' }) {
		if rest, ok := strings.CutPrefix(strings.TrimPrefix(word, "-l"), name+"="); ok {
			text = rest
		}
	}
	return text
}

// countNodes reads Slurm's 4, or PBS's 1:ncpus=8+3:ncpus=64. It gives 0 for a range.
func countNodes(text string) (nodes int) {
	for chunk := range strings.SplitSeq(text, "+") {
		first, _, _ := strings.Cut(chunk, ":")
		count, err := parseCount(first, 1)
		if err != nil && first != "" && unicode.IsLetter(rune(first[0])) {
			count = 1 // a chunk that starts with a resource or a host
		}
		nodes += count
	}
	return nodes
}

// schedulerTime reads a time by the scheduler's rules, and gives 0 for any other text.
func schedulerTime(text, provider string) time.Duration {
	if !strings.Contains(text, "-") {
		switch colons := strings.Count(text, ":"); {
		case colons == 1:
			text = "0:" + text
		case colons == 0 && provider == site.Slurm:
			text += "m"
		case colons == 0:
			text += "s"
		}
	}
	duration, _ := parseTime(text)
	return duration
}

// Each pattern matches a request for at least one GPU, or for the kind of node that has them.
var (
	gpuGres      = lazy.Regexp(`(^|[\s,='"]|gres[/:])gpu(:[\w.-]*[A-Za-z][\w.-]*)?(:[1-9]\d*)?($|[\s,'"])`)
	gpuCount     = lazy.Regexp(`(\bn?gpus(-per-\w+)?[= ]|(^|\s)-G ?)([\w.-]+:)?[1-9]\d*($|[\s,:'"])`)
	gpuAttribute = lazy.Regexp(`(^|[&'"])gpu($|[&'"])`)
)

func hasGPUs(pool *site.Pool) bool {
	gres, _ := pool.Directive("--gres")
	constraint, _ := pool.Directive("--constraint", "-C")
	for name, count := range pool.Pod.Limits {
		if (strings.Contains(name, "gpu") || strings.Contains(name, "/mig-")) && count != "0" {
			return true
		}
	}
	return pool.GPUs > 0 || len(pool.Accelerators) > 0 ||
		slices.ContainsFunc([]string{pool.Gres, gres}, gpuGres().MatchString) ||
		slices.ContainsFunc([]string{pool.Constraint, constraint}, gpuAttribute().MatchString) ||
		slices.ContainsFunc(append([]string{pool.Select, pool.LauncherArgs}, pool.Directives...), gpuCount().MatchString)
}
