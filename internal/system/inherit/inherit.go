// Package inherit gives a task the umask and the soft resource limits of its submitter, as sbatch does.
// A client reads its [Own], the server calls [Admit], and a worker calls [Resolve].
//
// Like sbatch by default, it carries neither niceness nor ignored or blocked signals. Unlike Slurm's
// daemon, a worker is not root and cannot change its group, so [CheckGroup] refuses another one.
package inherit

import (
	"fmt"
	"os"
	"os/user"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sortie-hpc/sortie/internal/system/inherit/openfiles"
	"github.com/sortie-hpc/sortie/internal/task"
)

// resources are those that sbatch carries.
var resources = []struct {
	name   string
	number int
}{
	{"as", unix.RLIMIT_AS}, {"core", unix.RLIMIT_CORE}, {"cpu", unix.RLIMIT_CPU}, {"data", unix.RLIMIT_DATA},
	{"fsize", unix.RLIMIT_FSIZE}, {"memlock", unix.RLIMIT_MEMLOCK}, {"nofile", unix.RLIMIT_NOFILE},
	{"nproc", unix.RLIMIT_NPROC}, {"rss", unix.RLIMIT_RSS}, {"stack", unix.RLIMIT_STACK},
}

// own is what a child of this process inherits. Its limits are in the order of resources.
// It is read before any goroutine could make a file, as the umask can be read only by changing it.
var own = read()

func read() task.Settings {
	s := task.Settings{Umask: syscall.Umask(0), User: os.Geteuid(), Group: os.Getegid()}
	syscall.Umask(s.Umask)
	s.Host, _ = os.Hostname()
	for _, resource := range resources {
		soft := limitOf(resource.number).Cur
		if resource.number == unix.RLIMIT_NOFILE {
			soft = openfiles.Soft
		}
		s.Limits = append(s.Limits, task.Limit{Name: resource.name, Soft: soft})
	}
	return s
}

func limitOf(resource int) (limit unix.Rlimit) {
	_ = unix.Getrlimit(resource, &limit) // it fails only for an unknown resource
	return limit
}

func find(s *task.Settings, name string) *task.Limit {
	i := slices.IndexFunc(s.Limits, func(limit task.Limit) bool { return limit.Name == name })
	if i < 0 {
		return nil
	}
	return &s.Limits[i]
}

// Own returns the settings that a child of this process would have.
func Own() *task.Settings {
	s := own
	s.Limits = slices.Clone(own.Limits)
	return &s
}

// Adopt makes a login shell's umask and limits this process's own. No other goroutine may use the package meanwhile.
func Adopt(login *task.Settings) {
	own = Resolve(login, nil).settings
	syscall.Umask(own.Umask)
	for i, resource := range resources {
		limit := limitOf(resource.number)
		limit.Cur = own.Limits[i].Soft
		_ = unix.Setrlimit(resource.number, &limit) // it is within the hard limit
	}
}

// Admit checks a new job's settings on the server, and marks the limits that the user has lowered. The settings may be
// nil.
//
// A limit that the submitter shares with the server is a default of the login node. Sites set those low, and they
// should not follow a task to a compute node. A limit below the server's was chosen by the user.
func Admit(s *task.Settings) error {
	if s == nil || s.Host != own.Host {
		return nil
	}
	markLowered(s)
	return CheckGroup(s)
}

func markLowered(s *task.Settings) {
	for _, mine := range own.Limits {
		if limit := find(s, mine.Name); limit != nil {
			limit.Lowered = limit.Soft < mine.Soft
		}
	}
}

// Everywhere returns settings whose limits apply on every host. A script's limits apply to its MPI ranks in this way.
func Everywhere(s task.Settings) *task.Settings {
	s.Limits = slices.Clone(s.Limits)
	for i := range s.Limits {
		s.Limits[i].Lowered = true
	}
	return &s
}

// CheckGroup fails if this process would make a submitter's files in another group than their shell would.
func CheckGroup(s *task.Settings) error {
	if s == nil || s.User != own.User || s.Group == own.Group {
		return nil
	}
	groups, _ := os.Getgroups()
	if s.Host != own.Host && !slices.Contains(groups, s.Group) {
		return nil // this host numbers its groups in its own way
	}
	return fmt.Errorf("your group is %s, but the cluster runs in group %s, and would make your files in that; "+
		"use `newgrp %[2]s`, or start a cluster in your group with `sortie up --dir ANOTHER`",
		groupName(s.Group), groupName(own.Group))
}

func groupName(id int) string {
	group, err := user.LookupGroupId(strconv.Itoa(id))
	if err != nil {
		return strconv.Itoa(id)
	}
	return group.Name
}

const (
	variablePrefix = "SORTIE_SETTING_"
	umaskVariable  = variablePrefix + "umask"
)

// AsVariables lists this process's settings as NAME=VALUE, so that what a pool's setup changes in them is
// found along with what it changes in the environment.
func AsVariables() []string {
	variables := []string{fmt.Sprint(umaskVariable, "=", own.Umask)}
	for _, limit := range own.Limits {
		variables = append(variables, fmt.Sprint(variablePrefix, limit.Name, "=", limit.Soft))
	}
	return variables
}
