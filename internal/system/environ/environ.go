// Package environ works on environments as the kernel has them: lists of NAME=VALUE.
package environ

import (
	"os"
	"slices"
	"strings"
)

// Get returns the value of a variable in env. If the name occurs twice, the last value counts.
func Get(env []string, name string) string {
	for _, variable := range slices.Backward(env) {
		if value, found := strings.CutPrefix(variable, name+"="); found {
			return value
		}
	}
	return ""
}

// Name returns a variable's name.
func Name(variable string) string {
	name, _, _ := strings.Cut(variable, "=")
	return name
}

// Names returns the name of each variable.
func Names(env []string) []string {
	names := make([]string, len(env))
	for i, variable := range env {
		names[i] = Name(variable)
	}
	return names
}

// Overlay returns a copy of env with some variables set. It removes their old values, because programs disagree about
// which of two values counts.
func Overlay(env []string, over ...string) []string {
	names := make(map[string]int, len(over))
	for i, variable := range over {
		names[Name(variable)] = i
	}
	merged := make([]string, 0, len(env)+len(over)+1)
	for _, variable := range env {
		if _, replaced := names[Name(variable)]; !replaced {
			merged = append(merged, variable)
		}
	}
	for i, variable := range over {
		if names[Name(variable)] == i {
			merged = append(merged, variable)
		}
	}
	return merged
}

// Change returns a copy of env in which each NAME=VALUE of changes is set, and each bare NAME is deleted.
func Change(env, changes []string) []string {
	return slices.DeleteFunc(Overlay(env, changes...), func(variable string) bool {
		return !strings.Contains(variable, "=") && slices.Contains(changes, variable)
	})
}

// Without returns a copy of env that lacks some names.
func Without(env, names []string) []string {
	return slices.DeleteFunc(slices.Clone(env), func(variable string) bool {
		return slices.Contains(names, Name(variable))
	})
}

// HasAnyPrefix reports whether a NAME=VALUE starts with one of the prefixes. A prefix that ends in = matches a whole
// name.
func HasAnyPrefix(variable string, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(variable, prefix) })
}

// Own returns those of this process's variables that have some names.
func Own(names ...string) []string {
	return slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return !slices.Contains(names, Name(variable))
	})
}
