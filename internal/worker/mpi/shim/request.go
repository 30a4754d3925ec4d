// Package shim is how a process of a task asks something of the worker on its node, at a door
// that package launcher keeps. It also is the shim that stands in for a rank.
//
// A shim delays its rank, and a node may start hundreds. So this package imports little, which
// lets Go initialise it, and run the shim, before the large libraries.
package shim

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// How visitors find their door. All begin with VariablePrefix.
const (
	VariablePrefix = "SORTIE_LAUNCH_"
	SocketVariable = VariablePrefix + "SOCKET"
	LayoutVariable = VariablePrefix + "LAYOUT"
)

const (
	// MaxDescriptors is how many a visitor may bring.
	MaxDescriptors = 16
	// Timeout bounds a visitor's first words, and its wait for a door that is not yet open.
	Timeout = time.Minute
	// maxList is well above Linux's limit on a program's arguments and variables.
	maxList = 64 << 20
)

// Request is what a shim, an agent or $SORTIE_MPIEXEC asks of the worker on its node.
type Request struct {
	Rank int    // of a shim
	Host string // on which an agent wants Argv run; empty for the others
	Argv []string
	Env  []string
	Dir  string
	// Settings are the umask and limits of $SORTIE_MPIEXEC, as JSON.
	Settings string
	// Variables name the descriptors that a shim brings. $SORTIE_MPIEXEC brings its standard streams.
	Variables []string
}

// Reply is how the visitor is to exit.
type Reply struct {
	Code    int
	Message string
}

// Address names the socket of a part's door.
func Address(door string, part int) string { return fmt.Sprint("@sortie-", door, "-", part) }

// CheckUser fails unless the other end of a socket is this user's.
func CheckUser(socket int) error {
	peer, err := syscall.GetsockoptUcred(socket, syscall.SOL_SOCKET, syscall.SO_PEERCRED)
	if err == nil && int(peer.Uid) != os.Geteuid() {
		return fmt.Errorf("the other end belongs to user %d", peer.Uid)
	}
	return err
}

// Send visits a part's door, and waits to be dismissed.
func (v *Request) Send(part int, descriptors ...int) (Reply, error) {
	door := os.Getenv(SocketVariable)
	if door == "" {
		return Reply{}, errors.New("this works only inside a task, which must keep " + SocketVariable)
	}
	socket, err := syscall.Socket(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return Reply{}, err
	}
	conn := os.NewFile(uintptr(socket), "door")
	defer conn.Close()
	// A scheduler's launcher can be here before the server has brought the worker its plan.
	address := &syscall.SockaddrUnix{Name: Address(door, part)}
	err = syscall.Connect(socket, address)
	for deadline := time.Now().Add(Timeout); errors.Is(err, syscall.ECONNREFUSED) && time.Now().Before(deadline); {
		time.Sleep(20 * time.Millisecond)
		err = syscall.Connect(socket, address)
	}
	if err != nil {
		host, _ := os.Hostname()
		return Reply{}, fmt.Errorf("no worker on %s expects this process: %w", host, err)
	}
	if err := CheckUser(socket); err != nil {
		return Reply{}, err
	}
	var rights []byte
	if len(descriptors) > 0 {
		rights = syscall.UnixRights(descriptors...)
	}
	if err := syscall.Sendmsg(socket, []byte{0}, rights, nil, syscall.MSG_NOSIGNAL); err != nil {
		return Reply{}, err
	}
	head := []string{strconv.Itoa(v.Rank), v.Host, v.Dir, v.Settings}
	if err := writeLists(conn, head, v.Argv, v.Env, v.Variables); err != nil {
		return Reply{}, err
	}
	var words []string
	if readLists(conn, &words) != nil || len(words) < 2 {
		return Reply{}, errors.New("the worker has gone")
	}
	code, err := strconv.Atoi(words[0])
	return Reply{code, words[1]}, err
}

// Read takes what [Visit.Pay] sends after the byte that carries its descriptors.
func (v *Request) Read(from io.Reader) (err error) {
	var head []string
	if err := readLists(from, &head, &v.Argv, &v.Env, &v.Variables); err != nil {
		return err
	}
	if len(head) != 4 {
		return errors.New("this is not a visit")
	}
	v.Host, v.Dir, v.Settings = head[1], head[2], head[3]
	v.Rank, err = strconv.Atoi(head[0])
	return err
}

// Write ends a visit.
func (f Reply) Write(to io.Writer) error {
	return writeLists(to, []string{strconv.Itoa(f.Code), f.Message})
}

// writeLists gives each list its length, and ends each word with a NUL, which no argument or variable holds.
func writeLists(to io.Writer, lists ...[]string) error {
	var data []byte
	for _, list := range lists {
		text := strings.Join(list, "\x00")
		if len(list) > 0 {
			text += "\x00"
		}
		data = append(binary.BigEndian.AppendUint32(data, uint32(len(text))), text...)
	}
	_, err := to.Write(data)
	return err
}

func readLists(from io.Reader, lists ...*[]string) error {
	for _, list := range lists {
		var length [4]byte
		if _, err := io.ReadFull(from, length[:]); err != nil {
			return err
		}
		size := binary.BigEndian.Uint32(length[:])
		if size > maxList {
			return errors.New("a list is too long")
		}
		text := make([]byte, size)
		if _, err := io.ReadFull(from, text); err != nil {
			return err
		}
		if size > 0 {
			*list = strings.Split(string(text[:size-1]), "\x00")
		}
	}
	return nil
}
