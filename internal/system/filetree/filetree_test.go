package filetree

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sortie-hpc/sortie/internal/api"
)

func shell(t *testing.T, dir, text string) string {
	t.Helper()
	command := exec.Command("sh", "-ec", text)
	command.Dir = dir
	out, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v: %s", text, err, out)
	}
	return string(out)
}

func TestACopyKeepsFoldersModesAndInnerLinksAndResolvesOuterLinks(t *testing.T) {
	dir := t.TempDir()
	shell(t, dir, `mkdir -p tree/empty tree/sub other copy; echo outer > other/file; cd tree
		echo text > sub/file; : > void; printf '#!/bin/sh' > run; chmod 751 run; chmod 444 sub/file; mkfifo fifo
		ln -s sub/file inner; ln -s . self; ln -s missing dangling; ln -s ../other outer; ln -s "$PWD/run" absolute
		echo beside > ../beside; echo within > beside; ln -s self/../beside sly`)
	top := filepath.Join(dir, "tree")
	entries, err := List(top, Options{})
	if err != nil {
		t.Fatal(err)
	}
	fill := func(entry *api.FileEntry, to *os.File) error { return Copy(to, top, entry) }
	if err := Unpack(filepath.Join(dir, "copy/tree"), entries, fill); err != nil {
		t.Fatal(err)
	}
	got := shell(t, dir, `cd copy/tree; find . -mindepth 1 -printf '%p %y %l\n' | sort; stat -c %a run sub/file
		cat inner outer/file sly`)
	want := `./absolute f|./beside f|./dangling l missing|./empty d|./inner l sub/file|./outer d|./outer/file f|` +
		`./run f|./self l .|./sly f|./sub d|./sub/file f|./void f|751|444|text|outer|beside|`
	if got = strings.NewReplacer(" \n", "|", "\n", "|").Replace(got); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	copied, _ := List(filepath.Join(dir, "copy/tree"), Options{})
	if Stamp(copied) != Stamp(entries) {
		t.Error("the copy has another stamp")
	}
}

func TestALinkThatCannotBeCopiedIsAnErrorUnlessItMayBeMarked(t *testing.T) {
	for _, target := range []string{"../missing", ".."} {
		dir := t.TempDir()
		shell(t, dir, "mkdir tree; ln -s "+target+" tree/link")
		if _, err := List(filepath.Join(dir, "tree"), Options{}); err == nil {
			t.Errorf("a link to %s was dropped in silence", target)
		}
		entries, err := List(filepath.Join(dir, "tree"), Options{MarkUnreadable: true})
		if err != nil || entries[len(entries)-1].Link != unreadableTarget {
			t.Errorf("a link to %s gave %+v, %v", target, entries, err)
		}
	}
}

func TestNoEntryLeadsOutOfItsTree(t *testing.T) {
	top := api.FileEntry{Path: ".", Mode: fs.ModeDir}
	link := func(path, target string) api.FileEntry {
		return api.FileEntry{Path: path, Mode: fs.ModeSymlink, Link: target}
	}
	for _, entries := range [][]api.FileEntry{
		nil,
		{link(".", "beside")},
		{top, {Path: "../beside"}},
		{top, {Path: "/beside"}},
		{top, link("a", "..")},
		{top, link("a", "/")},
		{top, link("a", "."), link("b", "a/..")},
		{top, link("a", "."), link("a/b", "..")},
		{{Path: "."}, {Path: "a"}},
	} {
		dir := t.TempDir()
		err := Unpack(filepath.Join(dir, "tree"), entries, nil)
		if made, _ := os.ReadDir(dir); err == nil || len(made) > 0 {
			t.Errorf("%+v gave %v, and made %v", entries, err, made)
		}
	}
}

func TestAFileThatChangesAfterItsListingIsNotCopied(t *testing.T) {
	for _, change := range []string{"echo more >> file", ": > file", "echo same > file"} {
		dir := t.TempDir()
		shell(t, dir, "echo text > file; touch -d 2020-01-01 file")
		entries, _ := List(filepath.Join(dir, "file"), Options{})
		shell(t, dir, change)
		if err := Copy(io.Discard, filepath.Join(dir, "file"), &entries[0]); !errors.Is(err, ErrChanged) {
			t.Errorf("after %q: %v", change, err)
		}
	}
}
