package cmdflags

import (
	"errors"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func TestASecondValueIsRefusedUnlessItIsTheSameOrForAnotherName(t *testing.T) {
	for line, refused := range map[string]bool{
		"--cpus 1 --cpus 1": false, "--cpus 1 --cpus 2": true, "--set a=1 --set b=2": false,
		"--set a=1 --set a=2": true,
	} {
		var command cobra.Command
		Add(command.Flags(), new(*int), Between(0, 9), "cpus", "N", "")
		command.Flags().String("set", "", "")
		RefuseRepeats(&command)
		if _, got := errors.AsType[RepeatError](command.ParseFlags(strings.Fields(line))); got != refused {
			t.Errorf("%s: refused is %t", line, got)
		}
	}
}

func TestFlagsWithNoHeadingComeFirst(t *testing.T) {
	var command cobra.Command
	command.Flags().Bool("a", false, "")
	command.Flags().Bool("b", false, "")
	SetHeading(command.Flag("a"), "MPI")
	if got := Sections(&command); len(got) != 2 || got[0].Flags.Lookup("b") == nil || got[1].Heading != "MPI" {
		t.Errorf("got %v", got)
	}
}
