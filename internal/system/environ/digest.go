package environ

import (
	"fmt"
	"hash/crc32"
	"slices"
)

// Digest returns the name and a checksum of each variable, so that environments can be compared without keeping their
// values.
func Digest(env []string) []string {
	words := make([]string, len(env))
	for i, variable := range env {
		words[i] = fmt.Sprintf("%s=%08x", Name(variable), crc32.ChecksumIEEE([]byte(variable)))
	}
	return words
}

// Changed names the variables that differ between two digests, but for the shell's own.
func Changed(before, after []string) []string {
	var names []string
	for _, word := range slices.Concat(before, after) {
		if name := Name(word); slices.Contains(before, word) != slices.Contains(after, word) &&
			!slices.Contains([]string{"_", "PWD", "OLDPWD", "SHLVL"}, name) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
