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
	var sections []Section
	command.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		if flag.Hidden {
			return
		}
		heading := strings.Join(flag.Annotations[headingKey], "")
		at := slices.IndexFunc(sections, func(s Section) bool { return s.Heading == heading })
		if at < 0 {
			if heading != "" {
				at = len(sections)
			}
			at = max(at, 0)
			sections = slices.Insert(sections, at, Section{heading, &pflag.FlagSet{}})
		}
		sections[at].Flags.AddFlag(flag)
	})
	return sections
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
