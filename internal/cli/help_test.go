package cli

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sortie-hpc/sortie/internal/cli/cmdflags"
)

const (
	referencePath = "../../docs/reference/commands.md"
	regenerate    = "go test ./internal/cli -run Reference -update"
)

var update = flag.Bool("update", false, "rewrite docs/reference/commands.md from the commands' help")

// visible returns a command and all below it that the help lists.
func visible(command *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{command}
	for _, child := range command.Commands() {
		if !child.Hidden {
			all = append(all, visible(child)...)
		}
	}
	return all
}

func TestEachCommandSaysWhatItIsForAndHasAnExample(t *testing.T) {
	for _, command := range visible(newRoot()) {
		if command.Short == "" || command.Long == "" || !strings.Contains(command.Example, command.CommandPath()) {
			t.Errorf("%s needs a Short, a Long, and an Example that uses it", command.CommandPath())
		}
	}
}

func TestHelpShowsEveryFlagUnderItsHeading(t *testing.T) {
	run, _, _ := newRoot().Find([]string{"run"})
	help := run.UsageString()
	if !regexp.MustCompile(`\nMPI:\n +-n, --ranks N `).MatchString(help) {
		t.Errorf("--ranks does not open the part on MPI:\n%s", help)
	}
	run.Flags().VisitAll(func(flag *pflag.Flag) {
		if !regexp.MustCompile(`(?m)^ +(-\w, )?--` + flag.Name + ` `).MatchString(help) {
			t.Errorf("--%s is missing", flag.Name)
		}
	})
}

func TestReferenceIsUpToDate(t *testing.T) {
	want := reference(newRoot())
	if *update {
		if err := os.WriteFile(referencePath, []byte(want), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if have, _ := os.ReadFile(referencePath); string(have) != want {
		t.Errorf("docs/reference/commands.md differs from the commands' help; run `%s`", regenerate)
	}
}

// reference is docs/reference/commands.md. A table of flags that several commands have stands once, at the end.
func reference(root *cobra.Command) string {
	var page, shared strings.Builder
	page.WriteString("# Commands\n\n")
	fmt.Fprintf(&page, "<!-- Made from the commands' help. Change internal/cli, and run: %s -->\n\n", regenerate)
	page.WriteString("This page is what `sortie COMMAND --help` prints. " +
		"`sortie completion --help` sets up completion for your shell.\n\n| To | Use |\n|---|---|\n")
	for _, group := range root.Groups() {
		var links []string
		for _, command := range root.Commands() {
			if command.GroupID == group.ID {
				links = append(links, link("`"+command.Name()+"`", command.CommandPath()))
			}
		}
		fmt.Fprintf(&page, "| %s | %s |\n", strings.TrimSuffix(group.Title, ":"), strings.Join(links, ", "))
	}
	page.WriteString("\nEvery command takes:\n" + flagTable(root.PersistentFlags()))

	commands, users := visible(root)[1:], map[string]int{}
	for _, command := range commands {
		for _, section := range cmdflags.Sections(command) {
			users[flagTable(section.Flags)]++
		}
	}
	for _, command := range commands {
		usage := command.Parent().CommandPath() + " " + command.Use
		fmt.Fprintf(&page, "\n## %s\n\n", command.CommandPath())
		if usage != command.CommandPath() {
			fmt.Fprintf(&page, "`%s`\n\n", usage)
		}
		example := regexp.MustCompile(`(?m)^  `).ReplaceAllString(command.Example, "")
		fmt.Fprintf(&page, "%s\n\n```sh\n%s\n```\n", markdown(command.Long), example)
		var links []string
		for _, section := range cmdflags.Sections(command) {
			table := flagTable(section.Flags)
			switch {
			case section.Heading == "":
				page.WriteString(table)
			case users[table] == 1:
				page.WriteString("\n" + section.Heading + ":\n" + table)
			default:
				links = append(links, link(section.Heading, section.Heading))
				if !strings.Contains(shared.String(), table) {
					shared.WriteString("\n### " + section.Heading + "\n" + table)
				}
			}
		}
		if links != nil {
			fmt.Fprintf(&page, "\nShared flags: %s.\n", strings.Join(links, ", "))
		}
	}
	return page.String() + "\n## Shared flags\n" + shared.String()
}

func flagTable(flags *pflag.FlagSet) string {
	table := "\n| Flag | Meaning |\n|---|---|\n"
	flags.VisitAll(func(flag *pflag.Flag) {
		placeholder, usage := pflag.UnquoteUsage(flag)
		name := strings.TrimSpace("--" + flag.Name + " " + placeholder)
		if flag.Shorthand != "" {
			name = "-" + flag.Shorthand + ", " + name
		}
		if flag.Value.Type() == "string" && flag.DefValue != "" {
			usage = strings.TrimSuffix(usage, ".") + " (default " + flag.DefValue + ")."
		}
		table += fmt.Sprintf("| `%s` | %s |\n", name, strings.ReplaceAll(markdown(usage), "|", `\|`))
	})
	return table
}

func link(text, heading string) string {
	return fmt.Sprintf("[%s](#%s)", text, strings.ReplaceAll(strings.ToLower(heading), " ", "-"))
}

var codeInHelp = regexp.MustCompile("`[^`]*`" +
	`|"(sortie|ssh|run|submit|up)\b[^"]*"|--[a-z][a-z-]*|\$[A-Z_]+|\{[^ }]*\}|~/[.\w]*\w`)

// markdown sets the commands, flags, variables and placeholders of a help text as code.
func markdown(text string) string {
	asCode := func(code string) string { return "`" + strings.Trim(code, "`\"") + "`" }
	return codeInHelp.ReplaceAllStringFunc(text, asCode)
}
