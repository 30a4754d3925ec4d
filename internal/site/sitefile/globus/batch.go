package globus

import (
	"strings"

	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/system/lazy"
)

var (
	minutesAndSeconds = lazy.Regexp(`^\d+:\d+$`)
	hiddenDirective   = lazy.Regexp(`scheduler_options:\s+#(SBATCH|PBS)`)
	// strayDirective has a space after its #, or belongs to the other scheduler.
	strayDirective = lazy.Regexp(`^#( (SBATCH|PBS)|(SBATCH|PBS) )`)
)

func (t *translator) slurm(s *section, engine string) {
	t.set("provider", s.Entry, "slurm")
	directives := t.schedulerOptions(s, "#SBATCH")
	// Parsl writes these options after scheduler_options, so they win. Sortie writes them first.
	options := [][]string{
		{"--partition", "-p"}, {"--account", "-A"}, {"--qos", "-q"}, {"--constraint", "-C"}, {"--clusters", "-M"},
		{"--gres"},
	}
	for _, names := range options {
		key := strings.TrimPrefix(names[0], "--")
		s.copy(key, key)
		directives = overrule(s, directives, key, names[0]+"=", names...)
	}
	s.copy("nodes_per_block", "nodes")
	s.convert("walltime", "walltime", "10m", clock)
	s.convert("exclusive", "exclusive", "true", strings.ToLower)
	cores := "cpus"
	if _, exclusive := s.text("exclusive", "true"); engine == mpiEngine && strings.EqualFold(exclusive, "true") {
		cores = "min_cpus" // this engine counts the cores of Parsl's own process, and not those of the ranks
	}
	s.copy("cores_per_node", cores)
	switch entry, gigabytes := s.text("mem_per_node", ""); {
	case gigabytes == "0": // all of the node's memory
		directives = append(directives, "--mem=0")
	case bareNumber().MatchString(gigabytes):
		t.set("mem", entry, gigabytes+"G")
	default:
		s.copy("mem_per_node", "mem")
	}
	if _, gpus := s.text("gpus_per_node", ""); strings.Contains(gpus, ":") { // the count comes with a type
		directives = append(directives, "--gpus-per-node="+gpus)
	} else {
		s.copy("gpus_per_node", "gpus")
	}
	t.setDirectives(s, directives)
	t.launcher(s, "SingleNodeLauncher")
	s.ignore("sortie reads Slurm's answers in its own way", "regex_job_id", "status_batch_size")
}

func (t *translator) pbs(s *section, provider string) {
	t.set("provider", s.Entry, provider)
	s.copy("queue", "queue")
	s.copy("account", "account")
	s.copy("nodes_per_block", "nodes")
	s.convert("walltime", "walltime", "20m", func(text string) string { return clock(seconds(text)) })
	// Parsl asks for one core by default, but its workers take the whole node anyway.
	t.set("min_cpus", s.Entry, "1")
	launcher := "AprunLauncher"
	if provider == "pbs" {
		launcher = "SingleNodeLauncher"
		s.copy("cpus_per_node", "min_cpus")
		s.convert("select_options", "select", "", func(text string) string { return strings.TrimPrefix(text, ":") })
	}
	t.set("exclusive", s.Entry, "false")
	put(t.pool, "omit", s.Entry, list("place"))
	// Parsl gives these to qsub as arguments, which win over the script.
	directives := overrule(s, t.schedulerOptions(s, "#PBS"), "queue", "-q ", "-q")
	t.setDirectives(s, overrule(s, directives, "account", "-A ", "-A"))
	t.launcher(s, launcher)
}

// clock reads 30:00 as minutes and seconds, as YAML 1.1, PBS and Slurm all do.
func clock(text string) string {
	if minutesAndSeconds().MatchString(text) {
		return "00:" + text
	}
	return text
}

// overrule appends a key's value as the last directive, if an earlier directive gives that option another value.
func overrule(s *section, directives []string, key, spelling string, names ...string) []string {
	_, text := s.text(key, "")
	if other := (&site.Batch{Directives: directives}).Directive(names...); other != "" && text != "" && other != text {
		return append(directives, spelling+text)
	}
	return directives
}

// schedulerOptions returns the directives in scheduler_options, a text that Parsl pastes into its script.
// Any commands in that text become the start of the pool's setup.
func (t *translator) schedulerOptions(s *section, prefix string) (directives []string) {
	written, found := s.Value.Find("scheduler_options")
	if found && hiddenDirective().MatchString(t.lines[written.Line-1]) {
		t.Note(written.Line, "scheduler_options has no effect: YAML reads it as a comment; put quotes around it")
	}
	entry, text := s.text("scheduler_options", "")
	var commands []string
	for line := range strings.Lines(text) {
		trimmed := strings.TrimSpace(line)
		switch directive, found := strings.CutPrefix(trimmed, prefix); {
		case found && directive != "":
			directives = append(directives, strings.TrimSpace(directive))
		case strings.HasPrefix(trimmed, "-") && len(commands) == 0:
			t.Refuse(entry.Line,
				"scheduler_options holds %q, which would run as a command; put %s before it", trimmed, prefix)
		case strayDirective().MatchString(trimmed):
			t.Note(entry.Line,
				"%q in scheduler_options has no effect: a directive here starts with %s", trimmed, prefix)
		case trimmed != "" && trimmed[0] != '#':
			commands = append(commands, strings.TrimSuffix(line, "\n"))
		}
	}
	if len(commands) > 0 {
		t.Note(entry.Line,
			"scheduler_options holds commands, which sortie runs after all the directives and before worker_init")
		t.set("setup", entry, strings.Join(commands, "\n"))
	}
	return directives
}

func (t *translator) setDirectives(s *section, directives []string) {
	if entry, _ := s.take("scheduler_options"); len(directives) > 0 {
		put(t.pool, "directives", entry, list(directives...))
	}
}
