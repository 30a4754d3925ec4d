package notestore

import (
	"fmt"
	"path/filepath"
	"strings"
)

// PartialSuffix marks what a failed attempt has left.
const PartialSuffix = ".partial"

// An earlier result is hidden while its task runs again, and what failed attempts have left is hidden once the task has
// succeeded. Their names start with a dot, so that no glob pattern of a later task takes them for results.
const (
	hiddenSuffix        = ".sortie-old"
	hiddenPartialSuffix = ".sortie-partial"
	draftsSuffix        = ".sortie-new"
	keptSuffix          = ".kept"
)

// IsOwn reports whether a path is one that sortie keeps among the user's files.
func IsOwn(path string) bool {
	name := filepath.Base(path)
	if name[0] != '.' {
		return false
	}
	return strings.HasPrefix(name, folderName) || strings.Contains(name, hiddenSuffix) ||
		strings.Contains(name, hiddenPartialSuffix) || strings.HasSuffix(name, draftsSuffix)
}

// Drafts names the hidden folder in which a file or a folder from a node waits until it is whole.
func Drafts(place string) string { return hiddenName(place, draftsSuffix) }

func hiddenName(path, suffix string) string {
	dir, name := filepath.Split(path)
	return dir + "." + name + suffix
}

// Short spells a file that lies beside a result as the user would, unless the result is behind a link.
func (f *Files) Short(path, beside string) string {
	if f.resolve(path) != f.unresolved(path) || filepath.Clean(path) == "." {
		return beside
	}
	return filepath.Join(filepath.Dir(filepath.Clean(path)), filepath.Base(beside))
}

// RealDir is the task's directory, without links.
func (f *Files) RealDir() string {
	if f.realDir == "" {
		f.realDir = f.Survey.withoutLinks(f.Dir)
	}
	return f.realDir
}

// Place is where a result is, beyond any link that its task writes through.
func (f *Files) Place(path string) string { return f.resolve(path) }

// Hidden is the place of a path's earlier result, and says whether there is one.
func (f *Files) Hidden(path string) (hidden string, exists bool) {
	hidden = hiddenName(f.resolve(path), hiddenSuffix)
	return hidden, taken(hidden)
}

// Hide moves a result to its hidden place. If a crash has left another there, that one is kept.
func (f *Files) Hide(path string) error {
	hidden, _ := f.Hidden(path)
	return renameKeeping(f.resolve(path), hidden)
}

// Keep gives a hidden result a name under which it stays for good, and returns that name.
func (f *Files) Keep(path string) (string, error) {
	hidden, _ := f.Hidden(path)
	return hidden + keptSuffix, renameKeeping(hidden, hidden+keptSuffix)
}

// HidePartials hides what the failed attempts at a result have left, the oldest first.
func (f *Files) HidePartials(path string) error {
	newest, hidden := f.resolve(path)+PartialSuffix, hiddenName(f.resolve(path), hiddenPartialSuffix)
	var partials []string
	for taken(fmt.Sprint(newest, ".", len(partials)+1)) {
		partials = append(partials, fmt.Sprint(newest, ".", len(partials)+1))
	}
	if taken(newest) {
		partials = append(partials, newest)
	}
	for _, partial := range partials {
		if err := renameKeeping(partial, hidden); err != nil {
			return err
		}
	}
	return nil
}
