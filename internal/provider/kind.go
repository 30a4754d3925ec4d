package provider

import (
	"context"

	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/site/keys"
)

// Kind is all that sortie knows about one scheduler. Each scheduler's folder declares a Kind, and the
// package registry lists them. Code elsewhere asks the Kind, and never tests for a scheduler's name.
type Kind struct {
	// Name is the value of the provider key in a site file.
	Name string
	// Traits are what the core and other pure code need to know. They read them with [site.Pool.Traits].
	Traits site.Traits
	// Keys are the site-file keys that the kind's pools take, in addition to the keys of every pool.
	Keys keys.Set
	// Check runs once a pool's keys have been read. It refuses what does not fit together, and fills in
	// defaults. It may be nil.
	Check func(*keys.Draft)
	// New returns a Provider. It must not call the scheduler.
	New func() Provider
	// Programs must be on the server's PATH. The program that submits a block comes first.
	Programs []string
	// Environment is nil unless sortie can run inside the scheduler's jobs.
	Environment *Environment
	Doctor      Doctor
}

// Doctor is what `sortie doctor` needs to know about a scheduler. Every field may be empty.
type Doctor struct {
	// Queried names what answers [Provider.Query], as in "squeue". If it is empty, no query is tried.
	Queried string
	// RefusalAdvice replaces the usual advice for a block that the scheduler has refused.
	RefusalAdvice string
	// WhyOneNode says why MPI is not tried across the kind's nodes.
	WhyOneNode string
	// Launchers are the programs that start workers. Their lines in a block's log may go into a bug report.
	Launchers []string
	// Describe returns the scheduler's version and settings, for a bug report. They must hold no secret.
	Describe func(context.Context) []string
}
