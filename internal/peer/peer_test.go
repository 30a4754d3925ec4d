package peer

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

func newKey(t testing.TB) wire.Key {
	key, err := wire.NewKey()
	if err != nil {
		t.Fatal(err)
	}
	return key
}

// newPort returns a port that answers /value with some content, and counts the requests that reach it.
func newPort(t testing.TB, key wire.Key, content []byte) (*Port, *atomic.Int32) {
	port, requests := Listen(&wire.Access{Key: key}, rand.Text()), new(atomic.Int32)
	t.Cleanup(port.Close)
	port.HandleFunc("GET /value", func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		w.Header().Set("Content-Length", fmt.Sprint(len(content)))
		w.Header().Set("Caller", r.RemoteAddr)
		_, _ = w.Write(content)
	})
	return port, requests
}

// relayTo stands for the server. Its connections are in memory, so they also work with a fake clock.
func relayTo(port *Port) Relay {
	return func(context.Context, string) (net.Conn, error) {
		near, far := net.Pipe()
		port.DialBack(func(context.Context, uint64) (net.Conn, error) { return far, nil }, 1)
		return near, nil
	}
}

func random(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.Read(data)
	return data
}

func fetch(t *testing.T, c *Client, to api.Peer, route Route, want []byte) *Body {
	t.Helper()
	body, err := c.Get(t.Context(), to, route, "/value")
	if err != nil {
		t.Fatal(err)
	}
	defer body.Close()
	got, err := io.ReadAll(body)
	if err != nil || !bytes.Equal(got, want) || body.Size != int64(len(want)) {
		t.Fatalf("got %d bytes of %d, announced as %d: %v", len(got), len(want), body.Size, err)
	}
	return body
}

func TestRequestsShareAConnection(t *testing.T) {
	key, content := newKey(t), random(1<<20+7)
	port, _ := newPort(t, key, content)
	c := NewClient(key, relayTo(port))
	first, second := fetch(t, c, port.Peer(), DirectOrRelay, content), fetch(t, c, port.Peer(), Direct, content)
	if first.Relayed || first.Header.Get("Caller") != second.Header.Get("Caller") {
		t.Errorf("relayed: %t; from %s and %s", first.Relayed, first.Header.Get("Caller"), second.Header.Get("Caller"))
	}
	_, err := c.Get(t.Context(), port.Peer(), DirectOrRelay, "/nothing")
	if refusal, ok := errors.AsType[*Refusal](err); !ok || refusal.Status != http.StatusNotFound {
		t.Errorf("a missing path gave %v", err)
	}
}

func TestAPortTakesOnlyItsKeyAndItsToken(t *testing.T) {
	key := newKey(t)
	port, requests := newPort(t, key, []byte("secret"))
	if _, err := NewClient(newKey(t), nil).Get(t.Context(), port.Peer(), Direct, "/value"); err == nil {
		t.Error("another cluster's key was taken")
	}
	other := port.Peer()
	other.Token = "ANOTHER"
	if _, err := NewClient(key, nil).Get(t.Context(), other, Direct, "/value"); !errors.Is(err, ErrUnreachable) {
		t.Errorf("the port passed for another worker's: %v", err)
	}
	// These callers do not check the port, so it is the port that must refuse them.
	foreignKey := []byte(newKey(t))
	foreign, _ := tls.X509KeyPair(foreignKey, foreignKey)
	for name, certificates := range map[string][]tls.Certificate{"no key": nil, "another key": {foreign}} {
		below, err := tls.Dial("tcp", fmt.Sprint("127.0.0.1:", port.Peer().Port), &tls.Config{
			InsecureSkipVerify: true, Certificates: certificates,
			NextProtos: []string{wire.PeerProtocol(port.Peer().Token)},
		})
		if err != nil {
			t.Fatal(err) // in TLS 1.3 the caller learns of a refusal only when it reads
		}
		c := newConn(below, func() {})
		_, _ = io.WriteString(c, "GET /value HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n")
		if answer, err := io.ReadAll(c); err == nil || len(answer) > 0 {
			t.Errorf("a caller with %s read %q, %v", name, answer, err)
		}
		_ = c.Close()
	}
	if requests.Load() != 0 {
		t.Errorf("%d requests reached the handler", requests.Load())
	}
	fetch(t, NewClient(key, nil), port.Peer(), Direct, []byte("secret"))
}

func TestAPeerThatDoesNotAnswerIsPassedOver(t *testing.T) {
	key, content := newKey(t), random(100_000)
	port, _ := newPort(t, key, content)
	mute, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer mute.Close()
	to := port.Peer()
	to.Port = mute.Addr().(*net.TCPAddr).Port
	c := NewClient(key, relayTo(port))
	_, err = c.Get(t.Context(), to, Direct, "/value")
	if !errors.Is(err, ErrUnreachable) || !strings.Contains(err.Error(), "no answer") {
		t.Fatalf("a mute peer gave %v", err)
	}
	if _, noted := c.unreachable.failures[to.Token]; !noted {
		t.Error("the failure was not remembered")
	}
	if !fetch(t, c, to, DirectOrRelay, content).Relayed {
		t.Error("the answer did not come through the relay")
	}
}

func TestThePauseOfAnUnreachablePeerGrowsAndEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var u unreachable
		var pauses []time.Duration
		for range 8 {
			began := time.Now()
			u.note("a", errSilent)
			u.note("a", errSilent)
			for u.recent("a") != nil {
				time.Sleep(time.Second)
			}
			pauses = append(pauses, time.Since(began)/time.Second)
		}
		if want := []time.Duration{5, 10, 20, 40, 80, 160, 300, 300}; !slices.Equal(pauses, want) {
			t.Errorf("the pauses were %d", pauses)
		}
	})
}

func TestAWorkerThatCannotListenAnswersThroughTheRelay(t *testing.T) {
	key := newKey(t)
	port := Listen(&wire.Access{Key: key, Addresses: []string{"name"}, Interface: "missing0"}, "TOKEN")
	defer port.Close()
	port.HandleFunc("GET /value", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("x")) })
	if body := fetch(t, NewClient(key, relayTo(port)), port.Peer(), DirectOrRelay, []byte("x")); !body.Relayed {
		t.Errorf("the port is %+v", port.Peer())
	}
}

// cuttable is one end of a connection that can lose all that is written to it.
type cuttable struct {
	net.Conn
	cut atomic.Bool
}

func (c *cuttable) Write(data []byte) (int, error) {
	if c.cut.Load() {
		return len(data), nil
	}
	return c.Conn.Write(data)
}

func TestASlowPeerIsWaitedForAndASilentOneIsNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, below := net.Pipe()
		link := &cuttable{Conn: below}
		reader, writer := newConn(near, func() {}), newConn(link, func() {})
		defer writer.Close()
		go io.Copy(io.Discard, writer) //nolint:errcheck // it takes the reader's heartbeats
		go func() {
			time.Sleep(time.Hour)
			_, _ = writer.Write([]byte("late"))
			link.cut.Store(true)
		}()
		if got, err := io.ReadAll(io.LimitReader(reader, 4)); string(got) != "late" {
			t.Fatalf("read %q, %v", got, err)
		}
		began := time.Now()
		_, err := reader.Read(make([]byte, 1))
		if !errors.Is(err, ErrUnreachable) || time.Since(began) > 6*time.Second {
			t.Errorf("after %s the read gave %v", time.Since(began), err)
		}
	})
}

func TestAStreamDeliversAllThatWasWrittenBeforeItsEnd(t *testing.T) {
	key, content := newKey(t), random(3<<20)
	port, _ := newPort(t, key, nil)
	port.HandleFunc("POST /stream", func(w http.ResponseWriter, _ *http.Request) {
		stream, err := wire.AcceptUpgrade(w)
		if err != nil {
			t.Error(err)
			return
		}
		local, producer := net.Pipe()
		go func() {
			_, _ = producer.Write(content)
			_ = producer.Close()
		}()
		Join(local, stream)
	})
	for name, c := range map[string]*Client{"direct": NewClient(key, nil), "relayed": NewClient("", relayTo(port))} {
		stream, err := c.Stream(t.Context(), port.Peer(), DirectOrRelay, "/stream")
		if err != nil {
			t.Fatal(name, err)
		}
		local, consumer := net.Pipe()
		go Join(local, stream)
		go func() { // bytes that the other end never reads must not cost this end its own
			_, _ = consumer.Write([]byte("unread"))
		}()
		if got, err := io.ReadAll(consumer); !bytes.Equal(got, content) {
			t.Errorf("%s: %d bytes of %d arrived: %v", name, len(got), len(content), err)
		}
	}
}

func BenchmarkGet(b *testing.B) {
	key, content := newKey(b), random(32<<20)
	port, _ := newPort(b, key, content)
	c, into := NewClient(key, nil), make([]byte, len(content))
	b.SetBytes(int64(len(content)))
	for b.Loop() {
		body, err := c.Get(b.Context(), port.Peer(), Direct, "/value")
		if err == nil {
			_, err = io.ReadFull(body, into)
		}
		if err != nil {
			b.Fatal(err)
		}
		_ = body.Close()
	}
}
