package posix

import (
	"os/exec"
	"strings"
	"testing"
)

func TestAShellReadsQuotedValuesBackUnchanged(t *testing.T) {
	values := []string{"", "plain", "two words", "it's", "a\nb", `$HOME\`, "*", "~", "{a,b}", "if", "é\x01"}
	output, err := exec.Command("sh", "-c", "printf '%s|' "+Quote(values...)).Output()
	if err != nil || string(output) != strings.Join(values, "|")+"|" {
		t.Errorf("got %q, %v", output, err)
	}
}
