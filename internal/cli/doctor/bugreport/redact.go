package bugreport

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/system/lazy"
)

// shortestSecret is the length below which a value is taken for an ordinary word, unless its name suggests a secret.
const shortestSecret = 8

var (
	secretName     = lazy.Regexp(`(?i)token|secret|pass|key|jwt|cred|auth`)
	assignment     = lazy.Regexp(`(\w+)=(?:"([^"]*)"|'([^']*)'|([^\s;]+))`)
	wordSeparators = lazy.Regexp(`[\s=,"']+`)
	optionName     = lazy.Regexp(`(?:^|\s)(--[a-z][a-z-]*|-[A-Za-z])`)
	urlCredentials = lazy.Regexp(`://[^/\s]*@`)
)

// secrets maps each of the user's own values to the label that replaces it. A scheduler or a launcher may have
// repeated such a value anywhere.
type secrets map[string]string

// findSecrets collects the values of an environment, of a pool and of --set.
func findSecrets(env []string, pool *site.Pool, set map[string]string) secrets {
	s := secrets{}
	for _, values := range []map[string]string{set, pool.Options, {"account": pool.Account}} {
		for name, value := range values {
			s.add(name, value)
		}
	}
	options := strings.Join(slices.Concat(pool.Directives,
		[]string{pool.Launcher, pool.LauncherArgs, pool.MPIArgs, pool.ContainerArgs}), "\n")
	for _, word := range wordSeparators().Split(options, -1) {
		if !strings.HasPrefix(word, "-") {
			s.add("value", word)
		}
	}
	for _, match := range assignment().FindAllStringSubmatch(options+"\n"+pool.Setup, -1) {
		s.add(match[1], match[2]+match[3]+match[4])
	}
	for _, variable := range slices.Concat(env, pool.Env) {
		name, value, _ := strings.Cut(variable, "=")
		s.add(name, value)
	}
	return s
}

// add takes each line of a value by itself, because a program may repeat only one line.
func (s secrets) add(name, value string) {
	shortest := shortestSecret
	if secretName().MatchString(name) {
		shortest = 3 // a shorter value is a switch, such as 1 or no
	}
	for line := range strings.Lines(value) {
		if line := strings.TrimSpace(line); len(line) >= shortest && !slices.Contains(Variables, name) {
			s[line] = "<" + name + ">"
		}
	}
}

// redact replaces the longest values first, so that no part of a value is left.
func (s secrets) redact(text string) string {
	longestFirst := func(a, b string) int { return cmp.Or(len(b)-len(a), cmp.Compare(a, b)) }
	for _, value := range slices.SortedFunc(maps.Keys(s), longestFirst) {
		text = strings.ReplaceAll(text, value, s[value])
	}
	return urlCredentials().ReplaceAllString(text, "://<credentials>@")
}

// optionNames lists the options in some text, without their values.
func optionNames(text string) (names []string) {
	for _, match := range optionName().FindAllStringSubmatch(text, -1) {
		names = append(names, match[1])
	}
	return names
}
