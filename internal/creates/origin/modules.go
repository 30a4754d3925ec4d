package origin

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/sortie-hpc/sortie/internal/system/filetree"
	"github.com/sortie-hpc/sortie/internal/system/lazy"
	"github.com/sortie-hpc/sortie/internal/system/taskfiles"
)

// These bound what is read of a program to see whether it is in Python, and what is read of one that is.
const maxFirstLine, maxSource = 128, 1 << 20

var importStatement = lazy.Regexp(`(?m)(?:^|[;:])[ \t]*(?:from[ \t]+(\w[\w.]*)[ \t]+import\b|import[ \t]+([\w., \t]+))`)

// modulesOf finds the modules and packages beside some Python scripts that those scripts import, however indirectly.
func (s *Side) modulesOf(programs []string) (modules []string) {
	seen := map[string]bool{}
	for _, script := range programs {
		text := taskfiles.ReadStart(s.Path(script), maxFirstLine)
		namesPython := strings.HasPrefix(text, "#!") && strings.Contains(text, "python")
		if filepath.Ext(script) != ".py" && !namesPython {
			continue
		}
		for unread := []string{script}; len(unread) > 0; unread = unread[1:] {
			for _, name := range importedBy(taskfiles.ReadStart(s.Path(unread[0]), maxSource)) {
				if path := filepath.Join(filepath.Dir(script), name); !seen[path] {
					seen[path] = true
					paths, sources := s.findModule(path)
					modules, unread = append(modules, paths...), append(unread, sources...)
				}
			}
		}
	}
	return modules
}

// importedBy returns the top-level names in a source's import statements.
func importedBy(source string) (names []string) {
	for _, match := range importStatement().FindAllStringSubmatch(source, -1) {
		for clause := range strings.SplitSeq(match[1]+match[2], ",") {
			if words := strings.Fields(clause); len(words) > 0 && words[0][0] != '.' {
				top, _, _ := strings.Cut(words[0], ".")
				names = append(names, top)
			}
		}
	}
	return names
}

// findModule returns what must travel for the module at a path without its extension, and the sources among that.
// A package travels whole. A folder with no __init__.py may be one of data, so only its sources travel.
func (s *Side) findModule(path string) (paths, sources []string) {
	_, err := os.Stat(s.Path(filepath.Join(path, "__init__.py")))
	isPackage := err == nil
	if _, err := os.Stat(s.Path(path + ".py")); err == nil && !isPackage {
		return []string{path + ".py"}, []string{path + ".py"}
	}
	entries, _ := filetree.List(s.Path(path), filetree.Options{MarkUnreadable: true}) // most names are of libraries
	for _, entry := range entries {
		if filepath.Ext(entry.Path) == ".py" && entry.Mode.IsRegular() {
			sources = append(sources, filepath.Join(path, entry.Path))
		}
	}
	if isPackage {
		return []string{path}, sources
	}
	return sources, sources
}
