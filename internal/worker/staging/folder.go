package staging

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/system/filetree"
	"github.com/sortie-hpc/sortie/internal/system/self"
	"github.com/sortie-hpc/sortie/internal/system/taskfiles"
	"github.com/sortie-hpc/sortie/internal/task/template"
	"github.com/sortie-hpc/sortie/internal/worker/attempt"
	"github.com/sortie-hpc/sortie/internal/worker/node/scratch"
)

// lastingFolders holds the attempts' folders that are not scratch, within the worker's own directory.
const lastingFolders = "sortie-tasks"

// lastingInTemp holds such folders where they cannot be in the worker's directory.
func lastingInTemp() string {
	return filepath.Join(os.TempDir(), fmt.Sprint(lastingFolders, "-", os.Geteuid()))
}

// folder is what an attempt has on its node.
type folder struct {
	// root holds the output files and, if the folder is fresh, the task's directory. It is "" if there are neither.
	root    string
	dir     string
	fresh   bool
	scratch bool
	image   string

	inputs map[string]*api.FileEntry // by their paths on the node
	// given has the stamp of each output from which the attempt goes on.
	given map[string]string
	// before has the stamp that each result had on this node at the start, for the parts other than the lead.
	before map[string]string
}

func (f *folder) outputFile(position int) string {
	return filepath.Join(f.root, fmt.Sprint("output-", position+1, ".txt"))
}

// stamp is "" for a result that is missing or holds no files.
func (f *folder) stamp(result string) string {
	entries, _ := filetree.List(filepath.Join(f.dir, result), filetree.Options{MarkUnreadable: true})
	return filetree.Stamp(entries)
}

// layout is what a new folder is made from.
type layout struct {
	attempt              *attempt.Attempt
	command              *template.Command
	inputs               *api.TaskInputs
	source               source
	results, outputFiles []string
	imageDirs            []string
}

// make fills a folder, of which only dir and fresh are set.
func (l *layout) make(ctx context.Context, f *folder) (err error) {
	f.scratch, f.inputs, f.given = l.attempt.Step.Scratch, map[string]*api.FileEntry{}, map[string]string{}
	if l.imageDirs != nil && l.command.Container != "" {
		f.image, _ = taskfiles.FindImage(l.command.Container, l.imageDirs...) // the start says what is wrong
	}
	if f.fresh || len(l.outputFiles) > 0 {
		f.root, err = l.makeRoot(f.scratch)
	}
	if err == nil && f.fresh {
		f.dir, err = l.directoryIn(f.root)
	}
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go l.source.prefetch(ctx, l.inputs.Reads)
	for _, tree := range l.inputs.Reads {
		if err := l.unpack(ctx, f, tree, filepath.Join(f.dir, tree.Path)); err != nil {
			return fmt.Errorf("its input %s could not be fetched: %w", tree.Path, err)
		}
	}
	for _, tree := range l.inputs.Earlier {
		if err := l.unpackEarlier(ctx, f, tree); err != nil {
			return fmt.Errorf("the earlier %s could not be fetched: %w", tree.Path, err)
		}
	}
	if !l.attempt.IsLead() {
		f.before = map[string]string{}
		for _, path := range l.results {
			f.before[path] = f.stamp(path)
		}
	}
	return l.makeDirectories(f)
}

// makeRoot puts a folder that must outlive the worker into the worker's directory, which is the user's home on an ssh
// host. A pod's directory may be read-only.
func (l *layout) makeRoot(isScratch bool) (root string, err error) {
	a := l.attempt
	name := fmt.Sprintf("job%d-task%d-", a.Task.Job, a.Index)
	parents := []string{filepath.Join(a.Host.Cwd, lastingFolders), lastingInTemp()}
	if isScratch {
		parents = []string{self.TaskFolders(string(a.Host.Scratch))}
	}
	for _, parent := range parents {
		// Another attempt removes the parent whenever it finds that empty.
		for range 10 {
			err = scratch.Folder(parent).Make("")
			if err == nil {
				root, err = os.MkdirTemp(parent, name)
			}
			if !errors.Is(err, fs.ErrNotExist) {
				break
			}
		}
		if err == nil {
			return filepath.EvalSymlinks(root)
		}
	}
	return "", fmt.Errorf("cannot make a folder for it: %w", err)
}

// directoryIn repeats as much of the submitter's path as the task's paths climb with "..", so that they stay in root.
func (l *layout) directoryIn(root string) (string, error) {
	paths := slices.Concat(l.results, l.outputFiles)
	for _, tree := range l.inputs.Reads {
		paths = append(paths, tree.Path)
	}
	names := strings.Split("top"+strings.TrimSuffix(l.inputs.Dir, "/"), "/")
	depth := 1
	for _, path := range paths {
		climbs := 0
		for strings.HasPrefix(path+"/", strings.Repeat("../", climbs+1)) {
			climbs++
		}
		if climbs >= len(names) {
			return "", fmt.Errorf("%s leads above the top of the file system, from %s", path, l.inputs.Dir)
		}
		depth = max(depth, climbs+1)
	}
	return filepath.Join(root, filepath.Join(names[len(names)-depth:]...)), nil
}

// unpack passes over a tree that has come as part of another.
func (l *layout) unpack(ctx context.Context, f *folder, tree api.FileTree, top string) error {
	if _, err := os.Lstat(top); err == nil {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(top), 0o777); err != nil {
		return err
	}
	for i := range tree.Entries {
		f.inputs[filepath.Join(top, tree.Entries[i].Path)] = &tree.Entries[i]
	}
	var programs []string
	err := filetree.Unpack(top, tree.Entries, func(entry *api.FileEntry, to *os.File) error {
		if entry.Mode&0o111 != 0 && syscall.Flock(int(to.Fd()), syscall.LOCK_EX) == nil {
			programs = append(programs, filepath.Join(top, entry.Path))
		}
		return l.source.fill(ctx, filepath.Join(l.inputs.Dir, tree.Path), entry, to)
	})
	for _, path := range programs {
		awaitWriters(path)
	}
	return err
}

// awaitWriters waits for the lock that was taken on a program as it was written. A process that another slot has forked
// meanwhile has the file open until it execs, and for so long the program would fail with "text file busy".
func awaitWriters(path string) {
	if file, err := os.Open(path); err == nil {
		defer file.Close()
		_ = syscall.Flock(int(file.Fd()), syscall.LOCK_SH)
	}
}

func (l *layout) unpackEarlier(ctx context.Context, f *folder, tree api.FileTree) error {
	f.given[tree.Path] = filetree.Stamp(tree.Entries)
	isLead := l.attempt.IsLead()
	switch position := slices.Index(l.outputFiles, tree.Path); {
	case position >= 0 && isLead:
		return l.unpack(ctx, f, tree, f.outputFile(position))
	case slices.Contains(l.results, tree.Path) && (f.fresh || isLead):
		return l.unpack(ctx, f, tree, filepath.Join(f.dir, tree.Path))
	}
	return nil
}

// makeDirectories makes the folders for its outputs that the task would find on the submitter's side.
func (l *layout) makeDirectories(f *folder) error {
	dirs := append([]string{"."}, l.inputs.Folders...)
	for _, path := range l.outputFiles {
		dirs = append(dirs, filepath.Dir(path))
	}
	for _, dir := range dirs {
		if dir == "." && !f.fresh {
			continue // a usual directory that is missing must fail the task
		}
		if err := os.MkdirAll(filepath.Join(f.dir, dir), 0o777); err != nil {
			return err
		}
	}
	return nil
}

// discard removes a folder in which no task has run.
func (f *folder) discard() {
	if f.root != "" {
		_ = filetree.Remove(f.root)
		_ = syscall.Rmdir(filepath.Dir(f.root)) // unless other attempts have folders there
	}
}

// rescue turns a scratch folder into one that outlasts the worker, unless it cannot be moved.
func (f *folder) rescue() {
	parent := lastingInTemp()
	root := filepath.Join(parent, filepath.Base(f.root))
	if scratch.Folder(parent).Make("") != nil || os.Rename(f.root, root) != nil {
		return
	}
	_ = syscall.Rmdir(filepath.Dir(f.root)) // unless other attempts have folders there
	moved := func(path string) string { return root + strings.TrimPrefix(path, f.root) }
	inputs := map[string]*api.FileEntry{}
	for path, entry := range f.inputs {
		inputs[moved(path)] = entry
	}
	f.root, f.dir, f.inputs, f.scratch = root, moved(f.dir), inputs, false
}

// tidy removes the results that have been returned, and the inputs that are as they came. It lists what is left, by
// its path from the task's directory. A scratch folder is then removed whole.
func (f *folder) tidy(returned []string) (left []string) {
	if f.root == "" {
		return nil
	}
	if f.scratch {
		defer f.discard()
	}
	for _, path := range returned {
		top := filepath.Join(f.dir, path)
		parent, _ := filepath.EvalSymlinks(filepath.Dir(top)) // the task may have put a link there
		if filetree.Holds(f.root, parent) {
			_ = filetree.Remove(top) // whatever stays is listed below
		}
	}
	var folders []string
	_ = filepath.Walk(f.root, func(path string, info fs.FileInfo, err error) error {
		switch {
		case err == nil && info.IsDir() && info.Name() == "__pycache__":
			_ = filetree.Remove(path)
			return filepath.SkipDir
		case err == nil && info.IsDir():
			folders = append(folders, path)
		case err == nil && f.isAsItCame(path, info) && os.Remove(path) == nil:
		default:
			name, _ := filepath.Rel(f.shownDir(), path)
			left = append(left, name)
		}
		return nil
	})
	for _, path := range slices.Backward(append([]string{filepath.Dir(f.root)}, folders...)) {
		_ = syscall.Rmdir(path) // a folder stays if anything is left in it
	}
	return left
}

// shownDir is the directory that the user is told of.
func (f *folder) shownDir() string {
	if f.fresh {
		return f.dir
	}
	return f.root
}

func (f *folder) isAsItCame(path string, info fs.FileInfo) bool {
	entry := f.inputs[path]
	if entry == nil {
		return false
	}
	target, _ := os.Readlink(path)
	return filetree.Matches(entry, info) || (target != "" && target == entry.Link)
}
