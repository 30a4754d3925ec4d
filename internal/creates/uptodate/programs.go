package uptodate

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/creates/notestore"
	"github.com/sortie-hpc/sortie/internal/system/environ"
	"github.com/sortie-hpc/sortie/internal/system/filestate"
	"github.com/sortie-hpc/sortie/internal/system/lazy"
	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/shell"
)

// scriptExtensions mark the files that an interpreter runs, and container images.
var scriptExtensions = []string{
	".py", ".sh", ".bash", ".r", ".rmd", ".jl", ".pl", ".rb", ".m", ".awk", ".js", ".lua", ".tcl", ".jar", ".sif",
}

// systemFolders hold programs that differ from node to node, and that an administrator updates.
var systemFolders = []string{"/usr/", "/bin/", "/sbin/"}

var (
	shells = []string{"sh", "bash", "dash", "zsh", "ksh"}
	// interpreterName matches the other programs whose first argument is a script, whatever the script is called.
	interpreterName = lazy.Regexp(`^(python[\d.]*|Rscript|R|julia|perl|ruby|node|lua|octave|gnuplot|tclsh|t?csh)$`)
)

// maxDirectories bounds the places in which a script is looked for, as each cd may double them.
const maxDirectories = 16

// Programs returns the state of the programs and scripts that the command names by their paths.
func (t *Task) Programs() (sources []notestore.Source) {
	for _, path := range t.ProgramPaths() {
		if files, err := t.listProgram(path); err == nil {
			sources = append(sources, notestore.Source{Path: path, State: files.State()})
		}
	}
	return sources
}

// ProgramPaths returns the paths of the programs and scripts that the command names, and that exist.
func (t *Task) ProgramPaths() (paths []string) {
	commands := t.commands()
	t.visitWords(commands, func(path string, isScript bool) {
		if t.isProgram(path, isScript) && !t.redirectsTo(commands, path) {
			paths = append(paths, path)
		}
	})
	slices.Sort(paths)
	return slices.Compact(paths)
}

// MayNameRelativeProgram reports, without a look at any file, whether the command may name a program or a script by
// a relative path.
func (t *Task) MayNameRelativeProgram() (may bool) {
	if t.Step.Source == task.Calls && t.Command.Container == "" {
		return false
	}
	t.visitWords(t.commands(), func(path string, isScript bool) {
		may = may || (!filepath.IsAbs(path) && mayBeProgram(path, isScript))
	})
	return may
}

// Patterns returns the relative glob patterns by which the command looks for files to use, up to its first cd.
func (t *Task) Patterns() (patterns []string) {
	for _, command := range t.commands() {
		name := ""
		if len(command.Words) > 0 {
			name = command.Words[0]
		}
		if name == "cd" || name == "pushd" {
			break
		}
		if name != "rm" {
			patterns = append(patterns, command.Patterns...)
		}
	}
	return slices.DeleteFunc(patterns, filepath.IsAbs)
}

// visitWords gives each path at which a program may be. It looks in each directory that the command may have entered,
// because its text does not show where a cd ends. There it passes over the arguments that look like data, which may be
// on a file system that is slow to answer.
func (t *Task) visitWords(commands []shell.Command, visit func(path string, isScript bool)) {
	dirs := []string{""}
	add := func(dirs []string, word string, isScript bool) {
		for _, dir := range dirs {
			visit(within(dir, word), isScript || hasScriptExtension(word))
		}
	}
	add(dirs, t.Command.Container, false)
	for _, command := range commands {
		for position, word := range append(slices.Clip(command.Words), command.Stdin) {
			if position == 0 || strings.HasPrefix(word, ".") || hasScriptExtension(word) {
				add(dirs, word, false)
			} else {
				add(dirs[:1], word, false)
			}
		}
		for _, script := range scriptsOf(command) {
			add(dirs, script, true)
		}
		if words := command.Words; len(words) > 1 && (words[0] == "cd" || words[0] == "pushd") {
			for _, dir := range dirs[:min(len(dirs), maxDirectories-len(dirs))] {
				dirs = append(dirs, within(dir, words[len(words)-1]))
			}
		}
	}
}

// within is [program.Within], but keeps the slash by which a word shows that it is a path.
func within(dir, word string) string {
	if dir == "" || word == "" || filepath.IsAbs(word) {
		return word
	}
	return dir + "/" + word
}

// scriptsOf returns the paths at which the script may be that a command gives to an interpreter.
func scriptsOf(command shell.Command) []string {
	words := command.Words
	start := slices.IndexFunc(words, func(word string) bool {
		name := filepath.Base(word)
		return slices.Contains(shells, name) || interpreterName().MatchString(name)
	})
	if len(words) > 0 && (words[0] == "." || words[0] == "source") {
		start = 0
	}
	if start < 0 || (start > 0 && strings.Contains(words[0], "/")) { // the user's own program may take any argument

		return nil
	}
	for i := start + 1; i < len(words); i++ {
		if words[i-1] == "-m" {
			module := strings.ReplaceAll(words[i], ".", "/")
			return []string{module + ".py", module + "/__main__.py"}
		}
		if !strings.HasPrefix(words[i], "-") {
			return words[i : i+1]
		}
	}
	return []string{command.Stdin}
}

// ProgramsOnPath returns the state of the programs that the command finds through the submitter's PATH. A record has
// none of them, because a pool's setup may give each kind of node its own.
func (t *Task) ProgramsOnPath() (sources []notestore.Source) {
	for _, command := range t.commands() {
		if len(command.Words) == 0 {
			continue
		}
		found := program.Search(command.Words[0], environ.Get(t.env(), "PATH"), t.Files.Dir)
		if found == command.Words[0] || !t.isProgram(found, false) || filepath.Base(found) == "sortie" {
			continue
		}
		if files, err := t.listProgram(found); err == nil {
			sources = append(sources, notestore.Source{Path: found, State: files.State()})
		}
	}
	return sources
}

// commands includes those of a text that the command gives to a shell, as in bash -c TEXT.
func (t *Task) commands() []shell.Command {
	commands := []shell.Command{{Words: t.Command.Argv}}
	if len(t.Command.Argv) == 0 {
		commands = shell.Commands(t.Command.Shell, t.env())
	}
	var all []shell.Command
	for _, command := range commands {
		all = append(all, command)
		if text := shellText(command.Words); text != "" {
			all = append(all, shell.Commands(text, t.env())...)
		}
	}
	return all
}

func shellText(words []string) string {
	inShell := false
	for i := 1; i+1 < len(words); i++ {
		inShell = inShell || slices.Contains(shells, filepath.Base(words[i-1]))
		if inShell && strings.HasPrefix(words[i], "-") && strings.HasSuffix(words[i], "c") {
			return words[i+1]
		}
	}
	return ""
}

// redirectsTo reports whether a path takes the output of the task, or of one of its commands.
func (t *Task) redirectsTo(commands []shell.Command, path string) bool {
	whole := func(path string) string { return filepath.Clean(t.Files.Absolute(path)) }
	isPath := func(other string) bool { return other != "" && whole(other) == whole(path) }
	writes := func(command shell.Command) bool { return slices.ContainsFunc(command.Writes, isPath) }
	return isPath(t.Command.Stdout) || slices.ContainsFunc(commands, writes)
}

func hasScriptExtension(word string) bool {
	return slices.Contains(scriptExtensions, strings.ToLower(filepath.Ext(word)))
}

func mayBeProgram(word string, isScript bool) bool {
	inSystem := func(folder string) bool { return strings.HasPrefix(word, folder) }
	return word != "" && (isScript || strings.Contains(word, "/")) && !slices.ContainsFunc(systemFolders, inSystem)
}

func (t *Task) isProgram(word string, isScript bool) bool {
	isScript = isScript || hasScriptExtension(word)
	path := t.Files.Absolute(word)
	if !mayBeProgram(word, isScript) || (t.OnlyRelative && filepath.IsAbs(word)) || t.IsOutput(path) {
		return false
	}
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && (isScript || info.Mode()&0o111 != 0)
}

func (t *Task) listProgram(word string) (*filestate.Files, error) {
	path := t.Files.Absolute(word)
	return t.Shared.list(path, func() (*filestate.Files, error) { return filestate.Of(path, notestore.IsOwn) })
}
