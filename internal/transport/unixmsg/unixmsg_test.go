package unixmsg

import (
	"io"
	"net"
	"os"
	"reflect"
	"testing"

	"golang.org/x/sys/unix"
)

func socketPair(t *testing.T) (ends [2]*net.UnixConn) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		t.Fatal(err)
	}
	for i, fd := range pair {
		file := os.NewFile(uintptr(fd), "end")
		conn, err := net.FileConn(file)
		if err != nil || file.Close() != nil {
			t.Fatal(err)
		}
		ends[i] = conn.(*net.UnixConn)
		t.Cleanup(func() { _ = conn.Close() })
	}
	return ends
}

func TestAMessageArrivesUnchangedWithItsDescriptor(t *testing.T) {
	ends := socketPair(t)
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()
	want := []string{"", "\xff\n", "a b", ""}
	if err := Send(ends[0], want, int(writer.Fd())); err != nil || writer.Close() != nil {
		t.Fatal(err)
	}
	var got []string
	descriptors, err := Receive(ends[1], &got)
	if err != nil || len(descriptors) != 1 || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %q with descriptors %v: %v", got, descriptors, err)
	}
	_, _ = unix.Write(descriptors[0], []byte("through"))
	_ = unix.Close(descriptors[0])
	if text, _ := io.ReadAll(reader); string(text) != "through" {
		t.Errorf("the descriptor is not the pipe that was sent: it gave %q", text)
	}
	if peer, err := Peer(ends[1]); err != nil || int(peer.Pid) != os.Getpid() {
		t.Errorf("the peer is %v: %v", peer, err)
	}
}

func TestAMessageThatIsCutShortIsAnError(t *testing.T) {
	whole := []byte{0, 0, 0, 0, 3, 0x81, 0x61, 'a'}
	for size := range len(whole) + 1 {
		ends := socketPair(t)
		_, _ = ends[0].Write(whole[:size])
		_ = ends[0].Close()
		_, err := Receive(ends[1], new([]string))
		if (err == nil) != (size == len(whole)) {
			t.Errorf("%d of %d bytes gave %v", size, len(whole), err)
		}
	}
}
