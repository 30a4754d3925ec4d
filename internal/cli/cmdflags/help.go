package cmdflags

import (
	"cmp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const (
	headingKey = "heading"
	helpWidth  = 110
)

// Section is the flags that the help shows under one heading.
type Section struct {
	Heading string
	Flags   *pflag.FlagSet
}

// SetHeading puts a flag under a heading in the help.
func SetHeading(flag *pflag.Flag, heading string) {
	flag.Annotations = map[string][]string{headingKey: {heading}}
}

// Sections returns a command's own flags: first those with no heading, and then the others in their order.
func Sections(command *cobra.Command) []Section {
	sections := []Section{{Flags: &pflag.FlagSet{}}}
	command.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		heading := strings.Join(flag.Annotations[headingKey], "")
		at := slices.IndexFunc(sections, func(s Section) bool { return s.Heading == heading })
		if at < 0 {
			at = len(sections)
			sections = append(sections, Section{heading, &pflag.FlagSet{}})
		}
		if !flag.Hidden {
			sections[at].Flags.AddFlag(flag)
		}
	})
	return slices.DeleteFunc(sections, func(s Section) bool { return !s.Flags.HasFlags() })
}

// GroupInHelp replaces cobra's single list of flags, in which one of the fifty flags of `run` would be hard to find.
func GroupInHelp(root *cobra.Command) {
	cobra.AddTemplateFunc("groupedFlags", func(command *cobra.Command) string {
		var parts []string
		for _, section := range Sections(command) {
			heading := cmp.Or(section.Heading, "Flags")
			parts = append(parts, heading+":\n"+section.Flags.FlagUsagesWrapped(helpWidth))
		}
		return strings.Join(parts, "\n")
	})
	const singleList = "Flags:\n{{.LocalFlags.FlagUsages"
	root.SetUsageTemplate(strings.Replace(root.UsageTemplate(), singleList, "{{groupedFlags .", 1))
}
