package clusterdir

import "github.com/sortie-hpc/sortie/internal/system/disk"

// Reserve is the file that holds space which the journal can use when the disk is full.
func (d Dir) Reserve() *disk.Reserve { return &disk.Reserve{Path: d.path("reserve")} }

// Intents is the file of the cancels and forgets that the journal had no room for.
func (d Dir) Intents() string { return d.path("intents") }
