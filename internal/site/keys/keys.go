// Package keys is what a scheduler uses to declare and check its keys in a site file. Start with [Set].
//
// A reader reports a fault and goes on, so that the user sees all faults at once. After a fault,
// the value that was read means nothing.
package keys

import (
	"cmp"

	"github.com/sortie-hpc/sortie/internal/site"
)

// Set maps the name of each key to the function that reads its value into a pool.
type Set map[string]func(*site.Pool, Value)

// Option returns a reader that keeps a key's value in [site.Pool.Options], under the key's name.
// For example, Set{"pe": Option(Value.Word)} reads the key pe into Options["pe"].
func Option(read func(Value) string) func(*site.Pool, Value) {
	return func(p *site.Pool, v Value) {
		if p.Options == nil {
			p.Options = map[string]string{}
		}
		p.Options[v.Key] = read(v)
	}
}

// Draft is a pool whose keys have been read, and which is still to be checked as a whole.
type Draft struct {
	*site.Pool
	// Site holds the keys at the top of the file.
	Site *site.Site
	// Source is the pool's own entry in the file. Given holds its keys, each under its main name.
	Source Value
	Given  map[string]Value
}

// Has reports whether the file gives a key.
func (d *Draft) Has(key string) bool { return d.Given[key].File != nil }

// At returns the place for a message about a key: the key itself, or the pool if the key is not given.
func (d *Draft) At(key string) Value { return cmp.Or(d.Given[key], d.Source) }
