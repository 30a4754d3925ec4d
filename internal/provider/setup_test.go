package provider

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestAnyShellStartsWorkersOnlyAfterASoundSetup(t *testing.T) {
	profile := filepath.Join(t.TempDir(), "profile")
	if err := os.WriteFile(profile, []byte("[ -e /nothing ] && echo no\ntrue\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for setup, sound := range map[string]bool{
		"false\ntrue":                        false,
		"false && true # a remark\ntrue":     false,
		"true && (exit 3) &&\n true; true":   false,
		"for m in a b; do false; done\ntrue": false,
		"false || true":                      true,
		"true && echo 'it''s' > /dev/null":   true,
		"true && cat <<END\ntext\nEND":       true,
		"true\n[ -e /nothing ] && false":     true,
		"command -v nothing && nothing":      true,
		". " + profile:                       true,
	} {
		for _, shell := range []string{"bash", "sh"} {
			said, err := exec.Command(shell, "-c", guardedSetup(setup)+"echo worker").CombinedOutput()
			if (err == nil) != sound || strings.HasSuffix(string(said), "worker\n") != sound {
				t.Errorf("%s, %q: %v: %s", shell, setup, err, said)
			}
		}
	}
}
