package inherit

import (
	"slices"

	"github.com/sortie-hpc/sortie/internal/system/self"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Local is a job's settings as they apply on this host.
type Local struct {
	settings task.Settings
	// Change is what a child of this process must do to get the settings. It is nil if the child inherits them anyway.
	Change *self.Change
}

// Resolve applies a submitter's settings, which may be nil, over this process's own. A setting that the pool's setup
// has changed is kept; bySetup lists those by the names that [AsVariables] gives them.
//
// No limit exceeds its hard limit. On a host other than the submitter's, a limit is lowered only if the user lowered
// it.
func Resolve(wanted *task.Settings, bySetup []string) *Local {
	l := &Local{settings: *Own()}
	if wanted == nil {
		return l
	}
	if !slices.Contains(bySetup, umaskVariable) {
		l.settings.Umask = wanted.Umask
	}
	for i, resource := range resources {
		limit, here := find(wanted, resource.name), &l.settings.Limits[i]
		if limit == nil || slices.Contains(bySetup, variablePrefix+resource.name) {
			continue
		}
		if limit.Soft > here.Soft || limit.Lowered || (wanted.Host != "" && wanted.Host == own.Host) {
			here.Soft = min(limit.Soft, limitOf(resource.number).Max)
		}
	}
	if l.settings.Umask == own.Umask && slices.Equal(l.settings.Limits, own.Limits) {
		return l
	}
	l.Change = &self.Change{Umask: l.settings.Umask}
	for i, resource := range resources {
		limit := self.Limit{Resource: resource.number, Soft: l.settings.Limits[i].Soft}
		l.Change.Limits = append(l.Change.Limits, limit)
	}
	return l
}

// ForContainer returns the settings that a container should resolve, for a child with the given change, which may be
// nil. The container counts as another host, so a limit that its runtime was told to raise stays raised.
func ForContainer(change *self.Change) *task.Settings {
	s := Own()
	s.Host = ""
	if change != nil {
		s.Umask = change.Umask
		for i, limit := range change.Limits {
			s.Limits[i].Soft = limit.Soft
		}
	}
	markLowered(s)
	return s
}
