package origin

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/system/filetree"
	"github.com/sortie-hpc/sortie/internal/task"
)

// open returns the side of a task in a new directory that has some files.
func open(t *testing.T, step task.Step, files map[string]string) (*Side, string) {
	dir := t.TempDir()
	for path, text := range files {
		path = filepath.Join(dir, path)
		must(t, os.MkdirAll(filepath.Dir(path), 0o700))
		must(t, os.WriteFile(path, []byte(text), 0o600))
	}
	side, err := Open(&api.FileTask{Attempt: 1, Job: task.Job{Cwd: dir}, Step: step})
	must(t, err)
	return side, dir
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// contents has the text of each file in a directory.
func contents(dir string) (all []string) {
	entries, _ := filetree.List(dir, filetree.Options{})
	for _, entry := range entries[1:] {
		text, _ := os.ReadFile(filepath.Join(dir, entry.Path))
		all = append(all, entry.Path+"="+string(text))
	}
	return all
}

func TestAScriptTakesTheModulesThatItImportsAndNoData(t *testing.T) {
	step := task.Step{Argv: []string{"python3", "code/fit.py"}, Reads: []string{"in/*.csv", "/absent"}}
	side, dir := open(t, step, map[string]string{
		"code/fit.py":   "import os, model as m\ndef f():\n    from tools.plot import line\n    import data.loader",
		"code/model.py": "import fit; import deep", "code/deep.py": "", "code/unused.py": "",
		"code/tools/__init__.py": "", "code/tools/table.txt": "", "code/data/loader.py": "", "code/data/huge.bin": "",
		"in/a.csv": "", "in/b.txt": "",
	})
	inputs, err := side.Inputs(filepath.Join(dir, "cluster"))
	must(t, err)
	var paths []string
	for _, tree := range inputs.Reads {
		paths = append(paths, tree.Path)
	}
	want := []string{"code/data/loader.py", "code/deep.py", "code/fit.py", "code/model.py", "code/tools", "in/a.csv"}
	if !slices.Equal(paths, want) {
		t.Errorf("got %q", paths)
	}
}

func TestAFolderTravelsWithoutTheClusterAndTheTasksOwnOutputs(t *testing.T) {
	step := task.Step{Argv: []string{"true"}, Reads: []string{"."}, Stdout: "log"}
	side, dir := open(t, step, map[string]string{"cluster/access.json": "", "log": "", "log.partial_sums": "",
		"log.partial": "", "log.partial.2": ""})
	inputs, err := side.Inputs(filepath.Join(dir, "cluster"))
	must(t, err)
	if entries := inputs.Reads[0].Entries; len(entries) != 2 || entries[1].Path != "log.partial_sums" {
		t.Errorf("got %+v", entries)
	}
}

func TestAPatternInTheCommandMayNotMatchLessThanItDoesHere(t *testing.T) {
	files := map[string]string{"a.csv": "", "b.csv": "", "old.tmp": "", "sum.txt": "", "d/1/x": "", "d/2/x": ""}
	for text, unsent := range map[string]string{
		"cat *.csv": "b.csv", "for f in ?.csv; do wc $f; done": "b.csv", `sh -c 'wc "d"/*/x'`: "d/2/x", "ls d/*": "d/2",
		"cat a*.csv d/1/*": "", "grep '*.csv' a.csv": "", "make; cat *.tmp": "", "tar c *": "", "rm *.csv": "",
		"cd d; cat *.csv": "", "for s in a; do cat $s*.csv; done": "", "cat [as]*.???": "",
	} {
		side, _ := open(t, task.Step{Shell: text, Reads: []string{"a.csv", "d/1"}, Stdout: "sum.txt"}, files)
		_, err := side.Inputs("/cluster")
		if (err != nil) != (unsent != "") || (err != nil && !strings.Contains(err.Error(), "matches "+unsent+",")) {
			t.Errorf("%s gave %v", text, err)
		}
	}
}

func TestAMatchThatCannotBeReadIsNotLeftOut(t *testing.T) {
	side, dir := open(t, task.Step{Argv: []string{"true"}, Reads: []string{"*.csv"}}, map[string]string{"a.csv": ""})
	must(t, os.Symlink("/purged", filepath.Join(dir, "b.csv")))
	if _, err := side.Inputs("/cluster"); err == nil || !strings.Contains(err.Error(), "b.csv") {
		t.Errorf("got %v", err)
	}
}

func TestTwoJobsMayGiveBackOneOutputFileAtOnce(t *testing.T) {
	first, _ := open(t, task.Step{Argv: []string{"true"}, Stdout: "log"}, nil)
	attempt := *first.attempt
	attempt.ID.Job++
	second, err := Open(&attempt)
	must(t, err)
	arrival, err := first.Receive(&api.TaskOutputs{Trees: []api.FileTree{file("log", 1)}}, strings.NewReader("1"))
	must(t, err)
	_, err = deliver(second, "2", file("log", 1))
	must(t, err)
	_, err = arrival.Install()
	must(t, err)
}

func file(path string, size int64) api.FileTree {
	return api.FileTree{Path: path, Entries: []api.FileEntry{{Path: ".", Mode: 0o600, Size: size, Modified: 1e18}}}
}

func deliver(side *Side, text string, trees ...api.FileTree) (remarks []string, err error) {
	arrival, err := side.Receive(&api.TaskOutputs{Trees: trees}, strings.NewReader(text))
	defer arrival.Discard()
	if err != nil {
		return nil, err
	}
	return arrival.Install()
}

func TestOutputsArriveWholeOrNotAtAll(t *testing.T) {
	step := task.Step{Argv: []string{"true"}, Creates: []string{"a", "run"}, Stdout: "run/log"}
	side, dir := open(t, step, nil)
	folder := []api.FileEntry{{Path: ".", Mode: fs.ModeDir}, {Path: "b", Size: 2, Mode: 0o600}}
	trees := []api.FileTree{file("run/log", 1), file("a", 1), {Path: "run", Entries: folder}}
	if _, err := deliver(side, "123", trees...); err == nil || contents(dir) != nil {
		t.Fatalf("a transfer that was cut short gave %v, and left %q", err, contents(dir))
	}
	if _, err := deliver(side, "12", file("a", 1), file("../other", 1)); err == nil || contents(dir) != nil {
		t.Fatalf("a path that the task does not name gave %v, and left %q", err, contents(dir))
	}
	for range 2 { // a worker that has heard no answer sends them again
		remarks, err := deliver(side, "1234", trees...)
		must(t, err)
		got := contents(dir)
		if remarks != nil || !slices.Equal(got, []string{"a=2", "run=", "run/b=34", "run/log=1"}) {
			t.Errorf("got %q and %q", got, remarks)
		}
	}
}

func TestNothingComesBackToADirectoryOfAnotherHost(t *testing.T) {
	job := task.Job{Cwd: filepath.Join(t.TempDir(), "absent")}
	if _, err := Open(&api.FileTask{Job: job, Step: task.Step{Argv: []string{"true"}, Stdout: "log"}}); err == nil {
		t.Error("the output would go where its submitter does not look")
	}
}

func TestWhatSomethingElseHasPutInAResultsPlaceIsKept(t *testing.T) {
	side, dir := open(t, task.Step{Argv: []string{"true"}, Creates: []string{"a"}}, map[string]string{"a": "theirs"})
	remarks, err := deliver(side, "ours", file("a", 4))
	must(t, err)
	if got := contents(dir); len(remarks) != 1 || !slices.Equal(got, []string{"a=ours", "a.partial=theirs"}) {
		t.Errorf("got %q and %q", got, remarks)
	}
}

func TestAClaimGoesOnFromItsSavedStateWithTheInputsOfItsStart(t *testing.T) {
	step := task.Step{Argv: []string{"true"}, Creates: []string{"out"}, Reads: []string{"in"}}
	for _, edited := range []bool{false, true} {
		side, dir := open(t, step, map[string]string{"in": "first"})
		reopen := func() *Side {
			again, _ := Open(side.attempt)
			return again
		}
		claim := side.Claim("cluster")
		_, _, err := claim.Begin()
		must(t, err)
		if edited {
			must(t, os.WriteFile(filepath.Join(dir, "in"), []byte("second"), 0o600))
		}
		_, err = deliver(reopen(), "x", file("out", 1))
		must(t, err)
		later := reopen().Claim("cluster")
		must(t, later.Restore(claim.Save()))
		ending := later.Conclude(api.Conclusion{Alone: true})
		if ending.Cause != task.Succeeded || ending.Version == 0 {
			t.Fatalf("got %+v", ending)
		}
		if _, skipped, _ := reopen().Claim("next").Begin(); (skipped == nil) != edited {
			t.Errorf("after an edit (%t), the next run gave %+v", edited, skipped)
		}
	}
}
