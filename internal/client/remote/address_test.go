package remote

import (
	"os"
	"testing"
)

func TestParseTellsHostsFromLocalPaths(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := os.Mkdir("run-12:30", 0o700); err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]Address{
		"delta:": {"delta", ""}, "me@delta.edu:~/a:b": {"me@delta.edu", "~/a:b"}, "me@[::1]:/x y": {"me@::1", "/x y"},
		"": {}, "dir": {}, "./a:b": {}, "/a:b": {}, "a/b:c": {}, ":a": {}, "run-12:30": {},
	} {
		got, err := Parse(text)
		if err != nil || (got == nil) != (want == Address{}) || (got != nil && (*got != want || got.String() != text)) {
			t.Errorf("%q gives %v, %v; want %#v", text, got, err, want)
		}
	}
	for _, text := range []string{"-oProxyCommand=x:dir", "a b:dir", "$(x):dir", "ssh://delta/dir"} {
		if got, err := Parse(text); err == nil {
			t.Errorf("%q gives %v, and no error", text, got)
		}
	}
}
