package container

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/unixmsg"
)

// Order is what this binary is to start inside a container.
type Order struct {
	Image    string   // as the user named it
	Programs []string // the first that the image has
	Args     []string
	ShArgs   []string // if set, /bin/sh gets these in an image with none of the programs
	Dir      string
	CPUs     []int
	Settings *task.Settings
	Env      Environment
	// Supervise is set where the container may not descend from the worker. The order then comes with
	// the descriptors, and the program must be ended when the connection closes.
	Supervise bool
}

// Environment says how a task's variables combine with an image's. Each entry is NAME=VALUE.
type Environment struct {
	Under []string // give way to the image's
	Over  []string // win over the image's
	Drop  []string // go if they have this value
	// Directories for before and after those of the PATH.
	PathBefore, PathAfter []string
	// Rank is set for a process of an MPI task, whose peers may be in other containers.
	// OneNode says that they are all on its node.
	Rank, OneNode bool
}

// acrossNamespaces are the variables that stop MPI libraries from reading a peer's memory or descriptors, which Linux
// refuses between user namespaces. The libraries then copy through /dev/shm.
var acrossNamespaces = []string{
	"UCX_POSIX_USE_PROC_LINK=n", "UCX_TLS=^cma", "FI_SHM_DISABLE_CMA=1", "MPICH_SMP_SINGLE_COPY_MODE=NONE",
	"MV2_SMP_USE_CMA=0",
	"OMPI_MCA_btl_vader_single_copy_mechanism=none", "OMPI_MCA_smsc=^cma",
}

func inUserNamespace() bool {
	mapping, err := os.ReadFile("/proc/self/uid_map")
	return err == nil && !slices.Equal(strings.Fields(string(mapping)), []string{"0", "0", "4294967295"})
}

// driverLibraries is where Apptainer puts the host's GPU libraries.
const driverLibraries = "/.singularity.d/libs"

// Apply returns the variables of a process, given those that the runtime has set up.
func (e Environment) Apply(image []string) []string {
	values := map[string]string{}
	set := func(variables []string) {
		for _, variable := range variables {
			name, value, _ := strings.Cut(variable, "=")
			values[name] = value
		}
	}
	hasDrivers := func() bool { return slices.Contains(filepath.SplitList(values["LD_LIBRARY_PATH"]), driverLibraries) }
	extend := func(name string, before, after []string) {
		values[name] = strings.Join(slices.Concat(before, filepath.SplitList(values[name]), after), ":")
	}
	if e.Rank && inUserNamespace() {
		set(acrossNamespaces)
		if e.OneNode { // UCX would put TCP in the place of cma, and over that MPICH 4.0 can hang in MPI_Finalize
			values["UCX_TLS"] += ",tcp"
		}
	}
	set(e.Under)
	set(slices.DeleteFunc(slices.Clone(image), func(variable string) bool { return slices.Contains(e.Drop, variable) }))
	hadDrivers := hasDrivers()
	set(e.Over)
	if hadDrivers && !hasDrivers() {
		extend("LD_LIBRARY_PATH", nil, []string{driverLibraries})
	}
	if len(e.PathBefore)+len(e.PathAfter) > 0 {
		extend("PATH", e.PathBefore, e.PathAfter)
	}
	var env []string
	for name, value := range values {
		env = append(env, name+"="+value)
	}
	slices.Sort(env)
	return env
}

// fetch asks the worker for the order. Reading from link blocks until the worker has done with the container.
func fetch(socket string) (order *Order, files []uintptr, link io.Reader, err error) {
	var conn *net.UnixConn
	err = unixmsg.ByShortName("unix", socket, func(address *net.UnixAddr) (err error) {
		conn, err = net.DialUnix("unix", nil, address)
		return err
	})
	if err != nil {
		return nil, nil, nil, fmt.Errorf("the container cannot reach its worker; "+
			"it must run on the same machine, as the same user, and see %s: %w", filepath.Dir(socket), err)
	}
	descriptors, err := unixmsg.Receive(conn, &order)
	if err != nil {
		return nil, nil, nil, errors.Join(fmt.Errorf("the worker sent the container no command: %w", err), conn.Close())
	}
	for _, fd := range descriptors {
		files = append(files, uintptr(fd))
	}
	return order, files, conn, nil
}
