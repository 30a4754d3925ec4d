package container

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sortie-hpc/sortie/internal/system/disk"
	"github.com/sortie-hpc/sortie/internal/system/hardware"
	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/transport/unixmsg"
)

const (
	// removalTimeout is how long an engine has to remove a container.
	removalTimeout = 30 * time.Second
	// removeAllTimeout is shorter, because a worker that is exiting will soon be killed.
	removeAllTimeout = 4 * time.Second
)

// Spec describes a process to start in a container.
type Spec struct {
	Order
	Files   []uintptr   // become descriptors 0, 1, 2 and so on, inside
	HostEnv []string    // of the runtime itself
	GiveUp  func() bool // see [process.Spec]
	Scratch string      // a private folder on the node
	Mounts  []string    // what the container sees of the host, beside Scratch, /dev/shm and this binary
	GPUs    GPUs
}

var (
	// unremoved counts the containers that may still need removing.
	unremoved          sync.WaitGroup
	exiting, beginExit = context.WithCancel(context.Background())
)

// RemoveAll ends the containers that an engine would keep after the worker has exited, and waits briefly for their
// removal.
func RemoveAll() {
	beginExit()
	disk.Finishes(removeAllTimeout, unremoved.Wait)
}

// Start returns the runtime's process, without waiting for the container. That process is a proxy for the program: it
// forwards signals, exits with the program's code, and ends the container if it dies.
func (r *Runtime) Start(reaper *process.Reaper, spec *Spec) (*process.Process, error) {
	self, err := r.binary(spec.Scratch)
	if err != nil {
		return nil, err
	}
	c := &started{
		runtime: r, reaper: reaper, name: "sortie-" + strings.ToLower(rand.Text()), order: spec.Order,
		hostEnv: spec.HostEnv,
	}
	c.socket = filepath.Join(spec.Scratch, c.name)
	c.order.Supervise = !slices.Contains(fileRuntimes, r.kind)
	if c.order.CPUs == nil {
		c.order.CPUs = ownCPUs()
	}
	mounts := mountable(slices.Concat(spec.Mounts, []string{spec.Scratch, self}))
	if !r.isEngine() { // an engine shares it along with the host's IPC
		mounts = mountable(append(mounts, "/dev/shm"))
	}
	client := &process.Spec{
		Path: r.path, Env: slices.Clip(spec.HostEnv), Dir: "/", Files: spec.Files, CPUs: spec.CPUs, GiveUp: spec.GiveUp,
	}
	client.Argv = r.argv(line{
		name: c.name, entry: []string{self, Subcommand, c.socket}, scratch: spec.Scratch, mounts: mounts,
		gpus: spec.GPUs, user: currentUser(),
	})
	if info, err := os.Stat(spec.Dir); err == nil && info.IsDir() { // it may be only in the image
		client.Dir = spec.Dir
	}
	err = c.listen()
	if err == nil && c.order.Supervise {
		client.Files = []uintptr{process.Null(), spec.Files[1], spec.Files[2]}
		err = c.hold(spec.Files)
	}
	if err == nil {
		c.client, err = reaper.Start(client)
	}
	if err != nil {
		c.stopListening()
		process.Close(c.held...)
		return nil, fmt.Errorf("cannot run %s: %w", r.path, err)
	}
	if !c.order.Supervise {
		c.order.Env.Under = nil // the runtime passes them on by its own rules, unless told to clear them
		c.order.Env.Over = append(slices.Clip(c.order.Env.Over), c.client.Mark())
	}
	unremoved.Go(c.serve)
	return c.client, nil
}

var copying sync.Mutex

// binary returns the path of this program. A custom runtime gets a copy in the one folder that it is sure to mount.
func (r *Runtime) binary(scratch string) (string, error) {
	self, err := os.Executable()
	err = errors.Join(err, os.MkdirAll(scratch, 0o700))
	if err != nil || r.kind != Custom {
		return self, err
	}
	copying.Lock()
	defer copying.Unlock()
	copied := filepath.Join(scratch, "sortie")
	if _, err := os.Stat(copied); err == nil || os.Link(self, copied) == nil {
		return copied, nil
	}
	program, err := os.ReadFile("/proc/self/exe")
	if err == nil {
		err = os.WriteFile(copied, program, 0o700)
	}
	if err != nil {
		_ = os.Remove(copied)
	}
	return copied, err
}

// started is a container, from its runtime's start until it is gone.
type started struct {
	runtime      *Runtime
	reaper       *process.Reaper
	name, socket string
	order        Order
	hostEnv      []string
	held         []int // the descriptors that it is yet to fetch
	listener     *net.UnixListener
	client       *process.Process
}

func (c *started) listen() error {
	return unixmsg.ByShortName("unix", c.socket, func(address *net.UnixAddr) (err error) {
		c.listener, err = net.ListenUnix("unix", address)
		if err == nil {
			c.listener.SetUnlinkOnClose(false) // the short name will mean something else by then
		}
		return err
	})
}

func (c *started) stopListening() {
	if c.listener != nil {
		_, _ = c.listener.Close(), os.Remove(c.socket)
	}
}

func (c *started) hold(files []uintptr) error {
	for _, file := range files {
		fd, err := unix.FcntlInt(file, unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return err
		}
		c.held = append(c.held, fd)
	}
	return nil
}

func (c *started) serve() {
	defer context.AfterFunc(exiting, c.client.Kill)()
	conn := c.accept()
	c.stopListening()
	if conn != nil {
		_ = conn.SetWriteDeadline(time.Now().Add(removalTimeout))
		_ = unixmsg.Send(conn, &c.order, c.held...) // the other end reports what it lacks
	}
	process.Close(c.held...)
	if conn != nil {
		if c.order.Supervise {
			c.client.WaitAsProxy(peer(conn))
		}
		_ = conn.Close()
	}
	// A client that was killed, or gave up early, has not removed its container.
	if exit := c.client.Exit(); c.runtime.isEngine() && (conn == nil || exit == nil || exit.Signal != 0) {
		c.remove()
	}
}

// accept returns nil if the runtime exits first. It has no deadline, as an image may have to be pulled.
func (c *started) accept() *net.UnixConn {
	for !c.client.Gone() {
		_ = c.listener.SetDeadline(time.Now().Add(process.ExitPoll))
		conn, err := c.listener.AcceptUnix()
		if err == nil {
			return conn
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			time.Sleep(process.ExitPoll) // out of descriptors, for now
		}
	}
	return nil
}

func (c *started) remove() {
	p, err := c.reaper.Start(&process.Spec{
		Path: c.runtime.path, Argv: c.runtime.removal(c.name), Env: slices.Clip(c.hostEnv), Dir: "/", Files: quiet(),
	})
	if err != nil {
		return
	}
	defer time.AfterFunc(removalTimeout, p.Kill).Stop()
	p.WaitAsProxy(0)
	process.Release(false, p)
}

var quiet = sync.OnceValue(func() []uintptr {
	fd, _ := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	return []uintptr{uintptr(fd), uintptr(fd), uintptr(fd)}
})

// peer returns the host's pid of the process at the other end, or 0.
func peer(conn *net.UnixConn) (pid int) {
	if credentials, err := unixmsg.Peer(conn); err == nil {
		pid = int(credentials.Pid)
	}
	return pid
}

// ownCPUs lists the worker's CPUs. A container that a daemon starts is not confined to them unless it is told.
var ownCPUs = sync.OnceValue(func() []int {
	cpus, _ := hardware.Affinity() // without the list, the container stays unbound
	return cpus
})
