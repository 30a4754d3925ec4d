// Package sorted lists the values of a map by key. The core must decide alike on every run, so no decision may
// depend on the order in which Go iterates over a map.
package sorted

import (
	"cmp"
	"slices"
)

// Values lists all the values of a map.
func Values[K cmp.Ordered, V any](m map[K]V) []V {
	return Where(m, func(V) bool { return true })
}

// Where lists the values that pass a test, without the cost of sorting the others.
func Where[K cmp.Ordered, V any](m map[K]V, test func(V) bool) []V {
	var keys []K
	for key, value := range m {
		if test(value) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	values := make([]V, len(keys))
	for i, key := range keys {
		values[i] = m[key]
	}
	return values
}
