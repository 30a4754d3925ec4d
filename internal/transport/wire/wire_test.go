package wire

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"math/rand/v2"
	"net"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

func sample() *protocol.FromWorker {
	return &protocol.FromWorker{
		Hello: &protocol.Hello{
			Identity: protocol.Identity{Host: "not UTF-8: \xff"},
			Held:     []protocol.Held{{Attempt: 7, Task: task.ID{Job: 1, Ordinal: 2}}},
		},
		Chunks:  []protocol.Chunk{{Attempt: 7, Data: []byte("out")}},
		Reports: []protocol.Report{{Attempt: 7, Ending: task.Ending{Cause: task.Exited, ExitCode: 3}}},
	}
}

func framed(t testing.TB, message any) []byte {
	t.Helper()
	var frame bytes.Buffer
	if err := WriteFrame(&frame, message); err != nil {
		t.Fatal(err)
	}
	return frame.Bytes()
}

func TestAFrameArrivesWholeOrNotAtAll(t *testing.T) {
	frame := framed(t, sample())
	var got protocol.FromWorker
	if err := ReadFrame(bytes.NewReader(frame), &got); err != nil || !reflect.DeepEqual(&got, sample()) {
		t.Fatalf("got %+v, %v", got, err)
	}
	for length := range frame {
		if ReadFrame(bytes.NewReader(frame[:length]), &protocol.FromWorker{}) == nil {
			t.Fatalf("the first %d of %d bytes passed for a frame", length, len(frame))
		}
	}
}

func TestAHugeLengthIsRefused(t *testing.T) {
	err := ReadFrame(strings.NewReader("\xff\xff\xff\xffrest"), &protocol.FromWorker{})
	if err == nil || !strings.Contains(err.Error(), "over the limit") {
		t.Fatal(err)
	}
}

// checkFrame holds for any bytes: what is accepted can be written, and then reads back the same.
func checkFrame(t *testing.T, data []byte) {
	var first, second protocol.FromWorker
	if ReadFrame(bytes.NewReader(data), &first) != nil {
		return
	}
	again := framed(t, &first)
	if err := ReadFrame(bytes.NewReader(again), &second); err != nil || !bytes.Equal(again, framed(t, &second)) {
		t.Fatalf("%x does not read back: %v", data, err)
	}
}

func FuzzReadFrame(f *testing.F) {
	f.Add(framed(f, sample()))
	f.Add([]byte("\x00\x00\x00\x0b\xa1\x08\x9b\x00\x00\x00\x00\x7f\xff\xff\xff")) // claims two thousand million reports
	f.Fuzz(checkFrame)
}

func TestMutatedFrames(t *testing.T) {
	random, frame := rand.New(rand.NewPCG(1, 2)), framed(t, sample())
	for range 5000 {
		mutated := bytes.Clone(frame)
		for range 1 + random.IntN(3) {
			mutated[4+random.IntN(len(mutated)-4)] = byte(random.Uint32())
		}
		checkFrame(t, mutated)
	}
}

func listen(t *testing.T, port int) (*Listener, *Access) {
	t.Helper()
	key, err := NewKey()
	if err != nil {
		t.Fatal(err)
	}
	l, err := Listen(key, Reach{}, port)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.Close() })
	host, _ := os.Hostname()
	return l, &Access{Host: host, Port: l.Port, Key: key}
}

func TestAnyAddressThatWorksWillDo(t *testing.T) {
	l, access := listen(t, 0)
	access.Host, access.Addresses = "elsewhere", []string{"127.0.0.2", loopback}
	conn, err := Dial(context.Background(), access, Frames)
	if err != nil {
		t.Fatal(err)
	}
	defer Drop(conn)
	select {
	case accepted := <-l.Workers:
		Drop(accepted)
	case <-time.After(time.Minute):
		t.Fatal("the listener did not hand the worker over")
	}
}

func TestEachAddressThatFailsIsNamed(t *testing.T) {
	_, access := listen(t, 0)
	_, stranger := listen(t, 0)
	access.Host, access.Addresses, access.Key = "elsewhere", []string{"127.0.0.2", loopback}, stranger.Key
	_, err := Dial(context.Background(), access, HTTP)
	unreachable, ok := errors.AsType[*UnreachableError](err)
	if !ok || !unreachable.Gone || !strings.Contains(err.Error(), "127.0.0.2") ||
		!strings.Contains(err.Error(), "another cluster's key") {
		t.Fatal(err)
	}
}

func TestATakenPortIsNoObstacle(t *testing.T) {
	first, _ := listen(t, 0)
	second, _ := listen(t, first.Port)
	if second.Port == first.Port || !second.Addr().(*net.TCPAddr).IP.IsLoopback() {
		t.Fatalf("listens on %s beside %s", second.Addr(), first.Addr())
	}
}

func TestMembersThatDialAtOnceDoNotDropEachOther(t *testing.T) {
	l, access := listen(t, 0)
	config, err := access.Key.config(Frames)
	if err != nil {
		t.Fatal(err)
	}
	// All connect before any says a word, as after a restart.
	var conns []net.Conn
	for range maxHandshakes + 100 {
		conn, err := net.Dial("tcp", l.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		conns = append(conns, conn)
		l.mu.Lock()
		l.admitted = time.Now().Add(time.Hour) // however slow this machine is, they are not stalled
		l.mu.Unlock()
	}
	// The first is still there, and the places that it and others leave go to the last.
	if err := tls.Client(conns[0], config).Handshake(); err != nil {
		t.Fatal("the first was dropped: ", err)
	}
	defer Drop(<-l.Workers)
	for _, conn := range conns[1 : len(conns)-1] {
		conn.Close()
	}
	if err := tls.Client(conns[len(conns)-1], config).Handshake(); err != nil {
		t.Fatal("the last was dropped: ", err)
	}
	Drop(<-l.Workers)
}
