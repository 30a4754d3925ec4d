package launcher

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/system/environ"
	"github.com/sortie-hpc/sortie/internal/system/lazy"
	"github.com/sortie-hpc/sortie/internal/system/taskfiles"
)

const (
	// maxWords and maxScript bound the look at a command, as each word may cost a walk along PATH.
	maxWords    = 400
	maxScript   = 64 << 10
	scriptDepth = 3
)

var (
	separators = lazy.Regexp("[\\s;&|()<>\"'`=]+")
	comments   = lazy.Regexp(`(?m)(^|\s)#[^!].*$`)
	pythonName = lazy.Regexp(`^(python|pypy)[0-9.]*t?$`)
)

// Programs lists the programs and shell scripts that a command may run: each of its words that
// names one, on the PATH of env or in a directory that it starts in or mentions.
func Programs(command, env, dirs []string) []string {
	getenv := func(name string) string { return environ.Get(env, name) }
	var words []string
	for _, argument := range command {
		words = append(append(words, argument), separators().Split(os.Expand(argument, getenv), -1)...)
	}
	dirs = slices.Clone(dirs)
	seen := map[string]bool{"": true}
	var programs []string
	for _, word := range words {
		if seen[word] || word[0] == '-' || len(seen) > maxWords {
			continue
		}
		seen[word] = true
		places := dirs
		if !strings.Contains(word, "/") {
			places = slices.Concat(filepath.SplitList(getenv("PATH")), dirs)
		}
		// A word that seems absolute may be the rest of $(dirname "$0")/solver, so it is tried both ways.
		if filepath.IsAbs(word) {
			places = append([]string{"/"}, places...)
		}
		for _, place := range places {
			if !filepath.IsAbs(place) {
				place = filepath.Join(dirs[0], place)
			}
			path := filepath.Join(place, word)
			info, err := os.Stat(path)
			if err == nil && info.IsDir() {
				dirs = append(dirs, path)
			} else if err == nil && info.Mode().IsRegular() && (info.Mode()&0o111 != 0 || filepath.Ext(path) == ".sh") {
				programs = append(programs, path)
				break
			}
		}
	}
	return programs
}

// ProgramsBehind lists the programs that a command may run, by itself or through shell scripts.
func ProgramsBehind(command, env []string, cwd string) []string {
	return behindScripts(Programs(command, env, []string{cwd}), env, cwd, scriptDepth)
}

// behindScripts replaces each script by the programs that it may run, to some depth.
func behindScripts(programs, env []string, cwd string, depth int) []string {
	var found []string
	for _, program := range programs {
		text, isScript := readScript(program)
		if !isScript || isPython(program) {
			found = append(found, program)
		} else if depth > 0 {
			inner := Programs([]string{text}, env, []string{cwd, filepath.Dir(program)})
			found = append(found, behindScripts(inner, env, cwd, depth-1)...)
		}
	}
	return found
}

// readScript returns a shell script without its comments, or the first line of any other script.
func readScript(path string) (text string, isScript bool) {
	text = taskfiles.ReadStart(path, maxScript)
	if text == "" || strings.Contains(text, "\x00") { // a binary may be executable and not readable
		return "", false
	}
	text, namesInterpreter := strings.CutPrefix(text, "#!")
	if first, _, _ := strings.Cut(text, "\n"); namesInterpreter && !strings.Contains(first, "sh") {
		return first, true
	}
	return comments().ReplaceAllString(text, ""), true
}

func isPython(path string) bool { return pythonName().MatchString(filepath.Base(path)) }
