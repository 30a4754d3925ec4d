package doctor

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/system/lazy"
)

// leastSecret is the length below which a value is taken for an ordinary word, unless its name says otherwise.
const leastSecret = 8

var (
	secretName     = lazy.Regexp(`(?i)token|secret|pass|key|jwt|cred|auth`)
	assignment     = lazy.Regexp(`(\w+)=(?:"([^"]*)"|'([^']*)'|([^\s;]+))`)
	wordSeparators = lazy.Regexp(`[\s=,"']+`)
	optionName     = lazy.Regexp(`(?:^|\s)(--[a-z][a-z-]*|-[A-Za-z])`)
	urlCredentials = lazy.Regexp(`://[^/\s]*@`)
)

// redactor replaces the user's own values wherever a scheduler or a launcher has repeated them.
type redactor struct {
	labels map[string]string // by value
}

// newRedactor takes the doctor's environment, the pool if there is one, and the values of --set.
func newRedactor(env []string, pool *site.Pool, set map[string]string) *redactor {
	r := &redactor{labels: map[string]string{}}
	for name, value := range set {
		r.add(name, value)
	}
	if pool != nil {
		env = slices.Concat(env, pool.Env)
		r.addPool(pool)
	}
	for _, variable := range env {
		name, value, _ := strings.Cut(variable, "=")
		if !slices.Contains(reportedVariables, name) {
			r.add(name, value)
		}
	}
	return r
}

func (r *redactor) addPool(pool *site.Pool) {
	r.add("account", pool.Account)
	options := slices.Concat(pool.Directives, []string{pool.Launcher, pool.LauncherArgs, pool.MPIArgs, pool.ContainerArgs})
	for _, word := range wordSeparators().Split(strings.Join(options, " "), -1) {
		if !strings.HasPrefix(word, "-") {
			r.add("value", word)
		}
	}
	for _, match := range assignment().FindAllStringSubmatch(strings.Join(append(options, pool.Setup), "\n"), -1) {
		if !slices.Contains(reportedVariables, match[1]) {
			r.add(match[1], match[2]+match[3]+match[4])
		}
	}
}

// add takes each line of a value by itself, as a program may repeat only one.
func (r *redactor) add(name, value string) {
	least := leastSecret
	if secretName().MatchString(name) {
		least = 3 // a shorter one is a switch such as 1 or no
	}
	for line := range strings.Lines(value) {
		if line = strings.TrimSpace(line); len(line) >= least {
			r.labels[line] = "<" + name + ">"
		}
	}
}

// redact replaces the longest values first, so that no part of one is left.
func (r *redactor) redact(text string) string {
	longestFirst := func(a, b string) int { return cmp.Or(len(b)-len(a), cmp.Compare(a, b)) }
	for _, value := range slices.SortedFunc(maps.Keys(r.labels), longestFirst) {
		text = strings.ReplaceAll(text, value, r.labels[value])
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
