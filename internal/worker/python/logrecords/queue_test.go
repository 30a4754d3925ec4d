package logrecords

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sortie-hpc/sortie/internal/protocol"
)

// socket is a source whose messages are its records.
type socket struct{ ours, theirs int }

func listenTo(t *testing.T, q *Queue) *socket {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	s := &socket{pair[0], pair[1]}
	err = errors.Join(err, q.Listen(s))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		q.Forget(s)
		q.Close()
		_, _ = unix.Close(s.ours), unix.Close(s.theirs)
	})
	return s
}

func (s *socket) RecordSocket() int { return s.ours }

func (s *socket) WaitingRecords() int {
	size, _ := unix.IoctlGetUint32(s.ours, unix.SIOCINQ)
	return int(size)
}

func (s *socket) ReadRecord(buffer []byte) ([]byte, int, error) {
	size, _, _ := unix.Recvfrom(s.ours, buffer, unix.MSG_DONTWAIT)
	size = max(size, 0)
	return slices.Clone(buffer[:size]), size, nil
}

func confirmation(records protocol.Records) protocol.RecordsRead {
	return protocol.RecordsRead{Job: records.Job, Stream: records.Batch.Stream, End: records.Batch.End()}
}

func texts(all []protocol.Records) (texts []string) {
	for _, records := range all {
		for i, record := range records.Batch.Data {
			texts = append(texts, fmt.Sprintf("%d:%.5s", records.Batch.First+uint64(i), record))
		}
	}
	return texts
}

func TestAFloodArrivesInOrderWithinTheQueuesBound(t *testing.T) {
	const count, size = 5000, 1000
	var sender Sender
	woken := make(chan struct{}, 1)
	sender.Connect(func() {
		select {
		case woken <- struct{}{}:
		default:
		}
	})
	q := sender.NewQueue(1)
	s := listenTo(t, q)
	go func() {
		for i := range count {
			_, _ = unix.Write(s.theirs, fmt.Appendf(nil, "%0*d", size, i))
		}
	}()
	for next, held := 0, 0; next < count; {
		<-woken
		for _, records := range sender.Unsent() {
			for _, record := range records.Batch.Data {
				if want := fmt.Sprintf("%0*d", size, next); string(record) != want {
					t.Fatalf("record %d ends with %s", next, record[size-5:])
				}
				next++
			}
			held += records.Batch.Size()
		}
		if held > fullBytes+2*size {
			t.Fatalf("it took %d bytes with none confirmed", held)
		}
		if held >= fullBytes {
			q.Confirm(protocol.RecordsRead{Stream: q.stream, End: uint64(next)})
			held = 0
		}
	}
}

func TestDrainTakesRecordsIntoAFullQueue(t *testing.T) {
	var sender Sender
	q := sender.NewQueue(1)
	q.add(make([]byte, overfullBytes))
	large := sender.Unsent()[0]
	s := listenTo(t, q)
	for _, record := range []string{"a", "b"} {
		_, _ = unix.Write(s.theirs, []byte(record))
	}
	q.Drain(s)
	if got := texts(sender.Unsent()); !slices.Equal(got, []string{"1:a", "2:b"}) || !q.Overfull() {
		t.Errorf("got %q, overfull: %t", got, q.Overfull())
	}
	q.Confirm(confirmation(large))
	if q.Overfull() {
		t.Error("it is still overfull")
	}
}

func TestANewConnectionRepeatsWhatIsNotConfirmed(t *testing.T) {
	var sender Sender
	q := sender.NewQueue(1)
	q.add([]byte("a"))
	read := confirmation(sender.Unsent()[0])
	q.add([]byte("b"))
	sender.Unsent()
	q.Confirm(read)
	q.Confirm(read)
	q.Confirm(protocol.RecordsRead{Stream: read.Stream + 1, End: 2})
	sender.Connect(nil)
	if got := texts(sender.Unsent()); !slices.Equal(got, []string{"1:b"}) {
		t.Errorf("got %q", got)
	}
}

func TestOnlyALongOutageDropsRecords(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sender Sender
		q := sender.NewQueue(1)
		q.add(slices.Repeat([]byte("a"), fullBytes))
		sender.Disconnect()
		time.Sleep(protocol.RecordsTimeout / 2)
		sender.Connect(nil)
		time.Sleep(protocol.RecordsTimeout)
		q.add([]byte("kept"))

		sender.Disconnect()
		began := time.Now()
		q.AwaitRoom(t.Context())
		if waited := time.Since(began); waited != protocol.RecordsTimeout {
			t.Errorf("calls waited for %s", waited)
		}
		q.add([]byte("lost"))
		sender.Connect(nil)
		q.add([]byte("later"))
		if got := texts(sender.Unsent()); !slices.Equal(got, []string{"0:aaaaa", "1:kept", "2:later"}) {
			t.Errorf("got %q", got)
		}
	})
}
