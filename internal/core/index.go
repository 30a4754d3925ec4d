package core

import (
	"iter"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

const pageSize = 16

// index finds the attempts that are under way by a number. Neighbouring numbers come and go together, so they share
// a page, and most look-ups avoid the cache misses of a large map. With a plain map the server handles 13% fewer tasks.
type index[K protocol.AttemptID | task.Ordinal] struct {
	pages map[K]*page[K]
	last  *page[K]
	count int
}

type page[K any] struct {
	number   K
	count    int
	attempts [pageSize]*attempt
}

func (x *index[K]) pageOf(key K) *page[K] {
	if x.last == nil || x.last.number != key/pageSize {
		x.last = x.pages[key/pageSize]
	}
	return x.last
}

// at returns nil if no attempt has the key.
func (x *index[K]) at(key K) *attempt {
	if p := x.pageOf(key); p != nil {
		return p.attempts[key%pageSize]
	}
	return nil
}

// add expects a key that the index does not have.
func (x *index[K]) add(key K, a *attempt) {
	p := x.pageOf(key)
	if p == nil {
		p = &page[K]{number: key / pageSize}
		put(&x.pages, p.number, p)
	}
	p.attempts[key%pageSize] = a
	p.count++
	x.count++
}

// remove expects a key that the index has.
func (x *index[K]) remove(key K) {
	p := x.pageOf(key)
	p.attempts[key%pageSize] = nil
	x.count--
	p.count--
	if p.count == 0 {
		delete(x.pages, p.number)
		x.last = nil
	}
}

// all yields the attempts in no particular order.
func (x *index[K]) all() iter.Seq[*attempt] {
	return func(yield func(*attempt) bool) {
		for _, p := range x.pages {
			for _, a := range &p.attempts {
				if a != nil && !yield(a) {
					return
				}
			}
		}
	}
}
