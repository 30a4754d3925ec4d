package request

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/system/lazy"
	"github.com/sortie-hpc/sortie/internal/system/taskfiles"
	"github.com/sortie-hpc/sortie/internal/task"
)

// scriptLimit is how much of a script is read for its directives and the variables that it uses.
const scriptLimit = 64 << 10

// directiveFlags maps each option of a scheduler to the task flag that does the same.
var directiveFlags = map[string]map[string]string{
	"#SBATCH": {
		"--array": "array", "-a": "array", "--chdir": "cwd", "-D": "cwd", "--export": "env",
		"--ntasks": "ranks", "-n": "ranks", "--nodes": "nodes", "-N": "nodes", "--ntasks-per-node": "ranks-per-node",
		"--cpus-per-task": "cpus", "-c": "cpus", "--mem": "mem", "--mem-per-cpu": "mem", "--exclusive": "exclusive",
		"--gpus": "gpus", "-G": "gpus", "--gres": "gpus", "--gpus-per-node": "gpus", "--gpus-per-task": "gpus",
		"--time": "time", "-t": "time", "--output": "stdout", "-o": "stdout", "--error": "stderr", "-e": "stderr",
		"--job-name": "name", "-J": "name", "--signal": "checkpoint", "--dependency": "after", "-d": "after",
	},
	"#PBS": {
		"-J": "array", "-t": "array", "-d": "cwd", "-w": "cwd", "-v": "env",
		"-o": "stdout", "-e": "stderr", "-N": "name",
		"walltime": "time", "ncpus": "cpus", "ppn": "cpus", "mem": "mem", "ngpus": "gpus", "mpiprocs": "ranks-per-node",
		"select": "nodes", "nodes": "nodes", "depend": "after",
	},
}

// ArrayVariables tell the tasks of a scheduler's array apart.
var ArrayVariables = []string{"SLURM_ARRAY_TASK_ID", "PBS_ARRAY_INDEX", "PBS_ARRAYID"}

// script is text that may have been written for a scheduler.
type script struct {
	name, text string
}

// directive is one option on a line that is meant for a scheduler.
type directive struct {
	where, line string
	scheduler   string // #SBATCH or #PBS
	flag        string // the task flag that does the same, or ""
}

// parseDirectives returns the options on a line, or none if the line is not a directive.
func parseDirectives(where, line string) (directives []directive) {
	if !strings.HasPrefix(line, "#") {
		return nil
	}
	uncommented, _, _ := strings.Cut(line, " #")
	words := strings.Fields(uncommented)
	flags := directiveFlags[words[0]]
	if flags == nil {
		return nil
	}
	if words[0] == "#PBS" { // its resources are a list, as in -l select=1:ncpus=8
		words = strings.FieldsFunc(uncommented, func(r rune) bool { return strings.ContainsRune(" \t:,", r) })
	}
	for _, word := range words[1:] {
		option, _, _ := strings.Cut(word, "=")
		if len(option) > 2 && option[0] == '-' && option[1] != '-' { // as in -n4
			option = option[:2]
		}
		flag := flags[option]
		if option == "--export" && !strings.Contains(strings.Replace(uncommented, "--export=", "", 1), "=") {
			flag = "" // it sets no variable
		}
		directives = append(directives, directive{where, strings.TrimSpace(line), words[0], flag})
	}
	return directives
}

// directives reads the lines before the first command, as a scheduler does.
func (s script) directives() (directives []directive) {
	for i, line := range strings.Split(s.text, "\n") {
		line = strings.TrimSpace(line)
		if line != "" && line[0] != '#' {
			break
		}
		directives = append(directives, parseDirectives(fmt.Sprintf("%s:%d", s.name, i+1), line)...)
	}
	return directives
}

// checkCommandLines checks a file of commands for lines that are meant to affect the other lines: directives for a
// scheduler or for disBatch, and commands such as cd.
func (f *form) checkCommandLines(step *task.Step, input Input) {
	var directives []directive
	for position, line := range input.list.Values {
		line = strings.TrimSpace(line)
		if position < input.Len()-1 && onlyPrepares(line) {
			f.refuse("commands", "%s: %.80q has no effect on the lines after it, as each line has a shell of its own; "+
				"put it before each command, with && between them", input.where(position), line)
			return
		}
		if !strings.HasPrefix(line, "#") {
			continue
		}
		if strings.HasPrefix(line, "#DISBATCH ") {
			f.refuse("commands", "%s: sortie does not obey %.80q, so other tasks would run than were meant; %s",
				input.where(position), line, f.disBatchAdvice(line))
			return
		}
		directives = append(directives, parseDirectives(input.where(position), line)...)
	}
	f.checkDirectives(step, directives, "")
}

// onlyPrepares reports whether a line changes nothing but its own shell.
func onlyPrepares(line string) bool {
	starts := func(command string) bool { return strings.HasPrefix(line, command) }
	commands := []string{"cd ", "export ", "module load ", "conda activate ", "umask ", "ulimit "}
	setsVariables := assignment().MatchString(line) || activation().MatchString(line)
	return (setsVariables || slices.ContainsFunc(commands, starts)) && !strings.ContainsAny(line, ";&|<>(`")
}

var (
	assignment = lazy.Regexp(`^[A-Za-z_]\w*=(?:"[^"]*"|'[^']*'|\S*)\s*$`)
	// activation matches the sourcing of a script that only sets variables. Any other sourced script may be a real
	// task.
	activation = lazy.Regexp(`^(?:source|\.) +\S*(?:activate|env\.sh|bashrc|profile)\b`)
)

func (f *form) disBatchAdvice(line string) string {
	switch strings.Fields(strings.ToUpper(line))[1] {
	case "REPEAT":
		return fmt.Sprintf("give its command with %s, and {index} for its number", f.spell("array"))
	case "BARRIER":
		return "split the file there, and make each part a step of a workflow that comes after the one before"
	case "PERENGINE":
		return "move its command to the setup of a pool in the site file"
	default:
		return "write its text into each command, and delete the line"
	}
}

// checkDirectives refuses the directives that decide which tasks run or what the tasks do, unless the user gave the
// equivalent flag. All other directives share one notice. Text is the script that holds the directives.
func (f *form) checkDirectives(step *task.Step, directives []directive, text string) {
	var missing []string
	for _, d := range directives {
		switch {
		case d.flag == "array" && !f.replacesArray(step, text):
			variable := cmp.Or(firstIn(text, ArrayVariables), ArrayVariables[0])
			f.refuseDirective(d, fmt.Sprintf("give the numbers with %s, and pass each on with %s %s={index}",
				f.spell("array"), f.spell("env"), variable))
			return
		case (d.flag == "cwd" || d.flag == "env") && !f.has(d.flag):
			f.refuseDirective(d, "give that with "+f.spell(d.flag))
			return
		case d.flag == "" || d.flag == "array" || f.has(d.flag) || f.has(d.flag+"-per-rank"):
		case !slices.Contains(missing, f.spell(d.flag)):
			missing = append(missing, f.spell(d.flag))
		}
	}
	if len(directives) == 0 {
		return
	}
	advice := "a queue or an account belongs in a site file"
	if missing != nil {
		advice = "give what they ask for with " + strings.Join(missing, ", ")
	}
	f.notify("%s: sortie does not obey %s lines; %s", directives[0].where, directives[0].scheduler, advice)
}

func (f *form) refuseDirective(d directive, advice string) {
	f.fail(fmt.Errorf("%s: sortie does not obey %.80q, so the tasks would not do what was meant; "+
		"delete the line, or %s", d.where, d.line, advice))
}

// replacesArray reports whether the tasks of a scheduler's array script can tell themselves apart in some other way.
func (f *form) replacesArray(step *task.Step, text string) bool {
	variable := firstIn(text, ArrayVariables)
	sets := func(pair string) bool {
		return slices.ContainsFunc(ArrayVariables, func(name string) bool { return strings.HasPrefix(pair, name+"=") })
	}
	switch {
	case slices.ContainsFunc(slices.Concat(f.Env, step.Env), sets):
		return true
	case step.Source == task.Single || step.Source == task.Commands:
		return false
	default:
		return variable == "" || firstIn(text, itemVariables) != "" || commandVaries(step)
	}
}

func firstIn(text string, names []string) string {
	if i := slices.IndexFunc(names, func(name string) bool { return strings.Contains(text, name) }); i >= 0 {
		return names[i]
	}
	return ""
}

// scriptOf reads the script that a command starts with, directly or through a shell. It is empty if there is none.
func scriptOf(step *task.Step, ctx Context) script {
	words := step.Argv
	if step.Shell != "" {
		words = strings.Fields(step.Shell)
	}
	if len(words) == 0 {
		return script{}
	}
	search := searchPath{dir: resolve(ctx.Cwd, step.Cwd)}
	search.path, _ = lookUpPath(slices.Concat(ctx.Env, step.Env))
	name, path := words[0], ""
	operand := slices.IndexFunc(words[1:], func(word string) bool { return !strings.HasPrefix(word, "-") })
	if operand >= 0 && slices.Contains([]string{"bash", "sh", "zsh", "ksh", "csh", "tcsh"}, filepath.Base(name)) {
		name = words[1+operand]
		path = resolve(search.dir, name)
	} else {
		path, _ = search.find(name) // a program that is missing is reported later
	}
	return script{name, readScript(path)}
}

// readScript is empty unless the file starts with a comment, as a script with directives does.
func readScript(path string) string {
	if text := taskfiles.ReadStart(path, scriptLimit); strings.HasPrefix(text, "#") {
		return text
	}
	return ""
}
