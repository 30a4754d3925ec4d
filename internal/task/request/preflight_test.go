package request

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func writeFile(t *testing.T, path string, content []byte, mode os.FileMode) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, content, mode); err != nil {
		t.Fatal(err)
	}
}

func preflight(t *testing.T, dir, flags string, command ...string) error {
	t.Helper()
	ctx := Context{Cwd: dir, Env: []string{"PATH=" + dir + "/bin"},
		Stdin: strings.NewReader("a/1.txt\nb/2.txt\nc d/1.txt\n")}
	step, batch, err := Build(optionsOf(flags), command, ctx)
	if err != nil {
		t.Fatal(err)
	}
	return Preflight(&step, &batch, ctx)
}

func TestPreflight(t *testing.T) {
	dir := t.TempDir()
	for path, mode := range map[string]os.FileMode{"bin/tool": 0o700, "sub/local": 0o700, "data": 0o600} {
		writeFile(t, filepath.Join(dir, path), []byte("#!/bin/sh\n"), mode)
	}
	for _, test := range []struct{ flags, command, want string }{
		{"", "tool", ""},
		{"ranks=2", "sub/local", ""},
		{"cwd=sub", "./local", ""},
		{"env=PATH=sub", "local", ""},
		{"clean-env=true", "unknown", ""},
		{"shell=true", "unknown", ""},
		{"array=1-2", "./unknown{index}", ""},
		{"array=1-2 cwd=d{index}", "./unknown", ""},
		{"array=1-2 cwd=d{index}", "unknown", "unknown was not found on PATH"},
		{"env=PATH=sub", "tool", "tool was not found on PATH"},
		{"cwd=sub", "local", "write ./local"},
		{"", "./local", "./local was not found"},
		{"", "./data", "./data is not executable"},
		{"", "./sub", "./sub is a directory"},
		{"", "tool a | b", "add --shell"},
		{"", "cd", "add --shell"},
		{"array=1-2", "tool {index} > out{index}", "add --shell"},
		{"cwd=data", "tool", "--cwd: there is no directory data"},

		{"stdout=log stderr=log", "tool", ""},
		{"array=1-100000000 stdout={index} stderr=/dev/null", "tool", ""},
		{"array=1-9 cwd=d{index} stdout=log", "tool", ""},
		{"array=1-9 cwd=d{index} stderr=../log", "tool", "--stderr: tasks 1 and 2 would both write ../log"},
		{"array=1-9 creates=done", "tool", "--creates: tasks 1 and 2 would both write done"},
		{"each-line=- stdout={.}.out", "tool", ""},
		{"each-line=- stdout={/.}.out", "tool", "--stdout: tasks 0 and 2 would both write 1.out"},
		{"each-line=- shell=true", "echo `cat {}`", "task 2 (c d/1.txt): {} stands in backquotes"},
	} {
		t.Run(test.flags+" "+test.command, func(t *testing.T) {
			wantError(t, preflight(t, dir, test.flags, test.command), test.want)
		})
	}
}
