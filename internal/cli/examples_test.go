package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

// refusals parses shell text, and each sortie command in it as far as the program would before it acts.
func refusals(script string) error {
	file, err := syntax.NewParser().Parse(strings.NewReader(script), "")
	if err != nil {
		return err
	}
	for node := range syntax.Preorder(file) {
		call, ok := node.(*syntax.CallExpr)
		if !ok {
			continue
		}
		config := &expand.Config{Env: expand.FuncEnviron(func(string) string { return "1" })}
		words := make([]string, len(call.Args))
		for i, word := range call.Args {
			words[i], _ = expand.Literal(config, word)
		}
		wrappers := []string{"srun", "ssh", "nohup", "time", "exec"}
		if at := slices.Index(words, "--wrap"); at > 0 && words[0] == "sbatch" {
			err = errors.Join(err, refusals(words[at+1]))
		} else if at := slices.Index(words, "sortie"); at == 0 || (at > 0 && slices.Contains(wrappers, words[0])) {
			if refusal := parseOnly(words[at+1:]); refusal != nil {
				err = errors.Join(err, fmt.Errorf("%s: %w", strings.Join(words, " "), refusal))
			}
		}
	}
	return err
}

func parseOnly(args []string) error {
	root := newRoot()
	root.InitDefaultCompletionCmd()
	command, args, err := root.Find(args)
	if err != nil {
		return err
	}
	command.InitDefaultHelpFlag()
	command.InitDefaultVersionFlag()
	if err := command.ParseFlags(args); err != nil || command.Flags().Changed("help") {
		return err
	}
	return command.ValidateArgs(command.Flags().Args())
}

func TestWrongExamplesAreRefused(t *testing.T) {
	for _, script := range []string{
		"sortie stats", "sortie why", "sortie dask begin", "sortie wait a --timeout soon", "sortie up 'unclosed",
		"job=$(sortie submit --cores 2 true)", "ls | sortie run --each -",
		"sbatch --wrap 'srun sortie worker --cores 2'",
	} {
		if refusals(script) == nil {
			t.Errorf("%s passed", script)
		}
	}
}

var (
	advised = regexp.MustCompile("`(sortie [^`\"]* --[^`\"]*)`")
	blank   = regexp.MustCompile(`%(\[\d\])?[dsv]|\b[A-Z]+\b`)
)

func TestFlagsThatMessagesAdviseExist(t *testing.T) {
	var sources []string
	for _, pattern := range []string{"../*/*.go", "../*/*/*.go", "../*/*/*/*.go"} {
		found, _ := filepath.Glob(pattern)
		sources = append(sources, found...)
	}
	checked := 0
	isTest := func(path string) bool { return strings.HasSuffix(path, "_test.go") }
	for _, path := range slices.DeleteFunc(sources, isTest) {
		text, _ := os.ReadFile(path)
		for _, match := range advised.FindAllStringSubmatch(string(text), -1) {
			words := strings.Fields(blank.ReplaceAllString(match[1], "1"))
			command, _, _ := newRoot().Find(words[1:])
			for _, word := range words {
				name, isFlag := strings.CutPrefix(word, "--")
				checked++
				if isFlag && name != "1" && name != "help" && name != "" && command.Flag(name) == nil {
					t.Errorf("%s advises `%s`, and there is no such flag", path, match[1])
				}
			}
		}
	}
	if checked == 0 {
		t.Fatal("no advice was found")
	}
}

func TestExamplesOfTheHelpParse(t *testing.T) {
	for _, command := range visible(newRoot()) {
		if err := refusals(command.Example); err != nil {
			t.Errorf("%s --help: %v", command.CommandPath(), err)
		}
	}
}

// tests/docs runs these blocks too, but for those that need more than one machine.
func TestCommandsOfTheManualParse(t *testing.T) {
	block := regexp.MustCompile("(?ms)^```(sh|console)\n(.*?)^```")
	output := regexp.MustCompile(`(?m)^(\$ |[^$\n].*)`)
	for _, pattern := range []string{"*.md", "docs/*.md", "docs/*/*.md", "examples/*/README.md"} {
		pages, _ := filepath.Glob("../../" + pattern)
		for _, page := range pages {
			text, err := os.ReadFile(page)
			if err != nil {
				t.Fatal(err)
			}
			for _, match := range block.FindAllStringSubmatch(string(text), -1) {
				script := match[2]
				if match[1] == "console" {
					script = output.ReplaceAllString(script, "")
				}
				if err := refusals(script); err != nil {
					t.Errorf("%s: %v", page, err)
				}
			}
		}
	}
}
