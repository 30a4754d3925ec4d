package valuestore

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/peer"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/store/blobs"
	"github.com/sortie-hpc/sortie/internal/system/hardware"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
	"github.com/sortie-hpc/sortie/internal/worker/data/localblobs"
	"github.com/sortie-hpc/sortie/internal/worker/node/scratch"
)

const size = smallValue

// node is a store whose first folder counts as memory, with a budget of two values.
type node struct {
	*Store
	t         *testing.T
	peer      api.Peer
	directory blobs.Blobs // its server's
	away      atomic.Bool
	requests  atomic.Int32 // that its port has had
	heard     protocol.ValueNews
}

var key, _ = wire.NewKey()

func newNode(t *testing.T, hasDisk bool) *node {
	n := &node{t: t, directory: blobs.Blobs{Dir: t.TempDir()}}
	mux := http.NewServeMux()
	mux.HandleFunc("PUT /v1/jobs/1/blobs/{name}", func(_ http.ResponseWriter, r *http.Request) {
		_ = n.directory.Put(1, r.PathValue("name"), r.Body)
	})
	mux.Handle("GET /v1/jobs/1/blobs/", http.StripPrefix("/v1/jobs/1/blobs/",
		http.FileServer(http.Dir(filepath.Join(n.directory.Dir, "1")))))
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	dial := func(context.Context) (net.Conn, error) { return net.Dial("tcp", server.Listener.Addr().String()) }
	n.Store = New(Config{
		Mem: 2 * size * memoryPortion, Peers: peer.NewClient(key, nil), Server: client.Over(dial),
		Links: &localblobs.Links{}, Healthy: func() bool { return !n.away.Load() },
	})
	folders := []*folder{{root: scratch.Folder(t.TempDir()), memory: hardware.FindMemory()}}
	if hasDisk {
		folders = append(folders, &folder{root: scratch.Folder(t.TempDir())})
	}
	n.folders = func() []*folder { return folders }
	port := peer.Listen(&wire.Access{Key: key}, "token")
	t.Cleanup(port.Close)
	port.Handle(client.HeldPattern, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		n.requests.Add(1)
		n.ServeHTTP(w, r)
	}))
	n.peer = port.Peer()
	n.peer.Host, n.peer.Addresses = "127.0.0.1", []string{"127.0.0.1"} // so that it passes for another host
	return n
}

func content(fill byte) []byte { return bytes.Repeat([]byte{fill}, size) }

func idOf(fill byte) protocol.ValueID {
	return protocol.ValueID{Job: 1, Name: blobs.WithDataChecksum(string(fill), content(fill))}
}

func (n *node) draft(fill byte) *Draft {
	draft, err := n.Reserve(n.t.Context(), size)
	if err == nil {
		_, err = draft.Write(content(fill))
	}
	if err != nil {
		n.t.Fatal(err)
	}
	return draft
}

// add returns the path of a new idle copy.
func (n *node) add(fill byte, kept bool) string {
	f := n.draft(fill).add(idOf(fill), kept)
	defer f.Release()
	return f.Path()
}

func (n *node) await(what string, condition func(*protocol.ValueNews) bool) {
	n.t.Helper()
	for began := time.Now(); ; time.Sleep(time.Millisecond) {
		if news, all := n.News(), &n.heard; news != nil {
			all.Held, all.Gone = append(all.Held, news.Held...), append(all.Gone, news.Gone...)
			all.Wanted, all.Unwanted = append(all.Wanted, news.Wanted...), append(all.Unwanted, news.Unwanted...)
			all.Stored, all.Unstored = append(all.Stored, news.Stored...), append(all.Unstored, news.Unstored...)
		}
		if condition(&n.heard) {
			return
		}
		if time.Since(began) > time.Minute {
			n.t.Fatalf("there is no sign of %s in %+v", what, n.heard)
		}
	}
}

func (n *node) awaitGone(fill byte) {
	n.t.Helper()
	n.await("its loss", func(news *protocol.ValueNews) bool { return slices.Contains(news.Gone, idOf(fill)) })
}

func (n *node) awaitStored(fill byte) {
	n.t.Helper()
	n.await("its upload", func(news *protocol.ValueNews) bool { return slices.Contains(news.Stored, idOf(fill)) })
	path, _ := n.directory.Path(1, idOf(fill).Name)
	n.check(path, fill)
}

func (n *node) awaitCopy(wanted protocol.Copy) {
	n.t.Helper()
	n.await("the copy", func(news *protocol.ValueNews) bool { return slices.Contains(news.Held, wanted) })
}

// answer waits for a want, and gives it an order.
func (n *node) answer(fill byte, failed string, order protocol.ValueOrder) {
	n.t.Helper()
	want := protocol.Want{ValueID: idOf(fill), Failed: failed}
	n.await("a want", func(news *protocol.ValueNews) bool { return slices.Contains(news.Wanted, want) })
	n.heard.Wanted = slices.DeleteFunc(n.heard.Wanted, func(other protocol.Want) bool { return other == want })
	order.ValueID = want.ValueID
	n.Obey(&order)
}

func (n *node) asSource() protocol.ValueOrder {
	return protocol.ValueOrder{Source: &protocol.Source{Peer: &n.peer}}
}

func (n *node) check(path string, fill byte) {
	n.t.Helper()
	if data, err := os.ReadFile(path); err != nil || !bytes.Equal(data, content(fill)) {
		n.t.Errorf("%s has %d bytes that are not value %c: %v", path, len(data), fill, err)
	}
}

// pinning starts to pin a value. The function that it returns waits for that.
func (n *node) pinning(ctx context.Context, fill byte) func() (*File, error) {
	pin := sync.OnceValues(func() (*File, error) { return n.Pin(ctx, idOf(fill)) })
	go pin() //nolint:errcheck // the caller gets the error
	return pin
}

func (n *node) checkPin(pin func() (*File, error), fill byte) {
	n.t.Helper()
	f, err := pin()
	if err != nil {
		n.t.Fatal(err)
	}
	n.check(f.Path(), fill)
	f.Release()
}

func (n *node) awaitEmpty() {
	n.t.Helper()
	n.await("empty folders", func(*protocol.ValueNews) bool {
		n.mu.Lock()
		defer n.mu.Unlock()
		return n.space.inFlight == 0 && !slices.ContainsFunc(n.folders(), func(f *folder) bool {
			files, _ := os.ReadDir(filepath.Join(string(f.root), within))
			return f.used != 0 || len(files) > 0
		})
	})
}

func TestCallsShareOneFetchFromAPeerAndADropRemovesTheCopy(t *testing.T) {
	from, to := newNode(t, false), newNode(t, false)
	from.add('a', true)
	first, second := to.pinning(t.Context(), 'a'), to.pinning(t.Context(), 'a')
	to.answer('a', "", from.asSource())
	to.checkPin(first, 'a')
	to.awaitCopy(protocol.Copy{ValueID: idOf('a'), Size: size})
	_, _ = second()
	to.Obey(&protocol.ValueOrder{ValueID: idOf('a'), Drop: true})
	to.checkPin(second, 'a') // its file stays for as long as it is used
	to.awaitEmpty()
	if count := from.requests.Load(); count != 1 {
		t.Errorf("the source had %d requests", count)
	}
}

func TestAWorkerOnTheSameHostLinksTheFile(t *testing.T) {
	from, to := newNode(t, false), newNode(t, false)
	from.peer.Host, _ = os.Hostname()
	original, _ := os.Stat(from.add('a', true))
	pin := to.pinning(t.Context(), 'a')
	to.answer('a', "", from.asSource())
	f, _ := pin()
	if linked, err := os.Stat(f.Path()); err != nil || !os.SameFile(original, linked) {
		t.Errorf("it is another file: %v", err)
	}
}

func TestASourceThatIsDamagedOrPurgedSaysSoAndTheNextOneServes(t *testing.T) {
	for name, spoil := range map[string]func(string) error{
		"changed": func(path string) error { return os.WriteFile(path, content('x'), 0o600) },
		"cut":     func(path string) error { return os.Truncate(path, size/2) },
		"purged":  os.Remove,
	} {
		t.Run(name, func(t *testing.T) {
			from, to := newNode(t, false), newNode(t, false)
			stored := to.directory.Put(1, idOf('a').Name, bytes.NewReader(content('a')))
			if err := errors.Join(stored, spoil(from.add('a', true))); err != nil {
				t.Fatal(err)
			}
			pin := to.pinning(t.Context(), 'a')
			to.answer('a', "", from.asSource())
			from.awaitGone('a')
			to.answer('a', from.peer.Token, protocol.ValueOrder{Source: &protocol.Source{}})
			to.checkPin(pin, 'a')
			from.awaitEmpty()
		})
	}
}

func TestAWantEndsWithItsLastCallOrWithMissingAndIsRepeatedToANewServer(t *testing.T) {
	n := newNode(t, false)
	ctx, stop := context.WithCancel(t.Context())
	stopped, missing := n.pinning(ctx, 'a'), n.pinning(t.Context(), 'b')
	n.await("both wants", func(news *protocol.ValueNews) bool { return len(news.Wanted) == 2 })
	stop()
	n.Obey(&protocol.ValueOrder{ValueID: idOf('b'), Store: true}) // which must not end its want
	n.await("its failure", func(news *protocol.ValueNews) bool { return len(news.Unstored) == 1 })
	if len(n.heard.Gone) > 0 {
		t.Errorf("the news is %+v", n.heard)
	}
	n.await("its end", func(news *protocol.ValueNews) bool { return slices.Contains(news.Unwanted, idOf('a')) })
	n.heard = protocol.ValueNews{}
	n.Connect(nil)
	n.answer('b', "", protocol.ValueOrder{Missing: true})
	_, first := stopped()
	_, second := missing()
	if !errors.Is(first, context.Canceled) || !errors.Is(second, ErrMissing) || len(n.heard.Wanted) > 0 {
		t.Errorf("got %v and %v, after %+v", first, second, n.heard)
	}
}

func TestTheServerMovesAValueHere(t *testing.T) {
	from, to := newNode(t, false), newNode(t, false)
	from.add('a', true)
	for _, fill := range []byte("ab") {
		order := from.asSource()
		order.ValueID, order.Keep = idOf(fill), true
		to.Obey(&order)
	}
	to.awaitCopy(protocol.Copy{ValueID: idOf('a'), Size: size, Kept: true})
	to.await("a failure", func(news *protocol.ValueNews) bool { return slices.Contains(news.Unwanted, idOf('b')) })
	to.ReleaseJob(1)
	to.checkPin(to.pinning(t.Context(), 'a'), 'a')
}

func TestAFullNodeEvictsWhatNothingNeedsAndThenStoresItsOldestValue(t *testing.T) {
	n := newNode(t, false)
	n.add('a', true)
	n.add('b', false)
	n.add('c', true)
	n.awaitGone('b')
	if len(n.heard.Stored) > 0 {
		t.Errorf("it has stored %v", n.heard.Stored)
	}
	draft := n.draft('d')
	n.awaitStored('a')
	n.awaitGone('a')
	if !draft.MayStay() {
		t.Error("the new value may not stay")
	}
	n.checkPin(n.pinning(t.Context(), 'c'), 'c')
}

func TestAFullNodeWithNoServerLosesNothing(t *testing.T) {
	n := newNode(t, false)
	n.away.Store(true)
	a, b := n.add('a', true), n.add('b', true)
	if n.draft('c').MayStay() {
		t.Error("a value may stay beyond the budget")
	}
	n.space.trim(t.Context(), n.folders()[0])
	n.check(a, 'a')
	n.check(b, 'b')
}

func TestMemoryThatATaskAsksForIsFreedBySpilling(t *testing.T) {
	n := newNode(t, true)
	paths := []string{n.add('a', true), n.add('b', true)}
	n.Promise(n.config.Mem)
	for i, fill := range []byte("ab") {
		n.awaitCopy(protocol.Copy{ValueID: idOf(fill), Size: size, Kept: true, Spilled: true})
		n.checkPin(n.pinning(t.Context(), fill), fill)
		n.await("its removal", func(*protocol.ValueNews) bool {
			_, err := os.Stat(paths[i])
			return err != nil
		})
	}
	if len(n.heard.Gone)+len(n.heard.Stored) > 0 {
		t.Errorf("the news is %+v", n.heard)
	}
}

func TestAValueThatCanNeverFitIsRefusedAndCostsNoOtherItsPlace(t *testing.T) {
	n := newNode(t, true)
	path := n.add('a', false)
	if _, err := n.Reserve(t.Context(), 1<<60); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("got %v", err)
	}
	n.check(path, 'a')
}

func TestACrowdedNodeLeavesNoValueInARunner(t *testing.T) {
	n := newNode(t, false)
	before := n.AllowsInRunner()
	n.draft('a').Refuse()
	if _, err := n.Reserve(t.Context(), size); !before || !isCrowded(err) || n.AllowsInRunner() {
		t.Errorf("it was allowed before: %t, and after %v: %t", before, err, n.AllowsInRunner())
	}
}

func TestAFolderThatRefusesAWriteIsPassedOver(t *testing.T) {
	n := newNode(t, true)
	n.draft('a').Refuse()
	if draft := n.draft('a'); draft.folder != n.folders()[1] {
		t.Errorf("it went to %s again", draft.Name())
	}
}

func TestALeavingWorkerSavesItsKeptCopiesWithOrWithoutAServer(t *testing.T) {
	for _, away := range []bool{false, true} {
		n := newNode(t, false)
		n.away.Store(away)
		n.add('a', true)
		n.add('b', false)
		n.AddInRunner(idOf('c'), size, &owner{fill: 'c'})
		n.Leave()
		n.await("the end", func(*protocol.ValueNews) bool { return !n.Saving() })
		if unsaved := n.Unsaved(); (len(unsaved) == 2) != away {
			t.Errorf("away is %t, and %v are unsaved", away, unsaved)
		}
		n.SaveTo(n.directory, func(int64) {})
		n.awaitStored('a')
		n.awaitStored('c')
		if n.directory.Has(1, idOf('b').Name) {
			t.Error("a copy that was not kept was saved")
		}
	}
}

func TestAnInlineValueIsNoNewsAndComesBackAfterAPurge(t *testing.T) {
	n := newNode(t, false)
	for range 2 {
		files, err := n.pinAll(t.Context(), 1, []task.Value{{}, {Data: content('a')}})
		if err != nil || files[0] != nil {
			t.Fatal(files, err)
		}
		n.check(files[1].Path(), 'a')
		_ = os.RemoveAll(string(n.folders()[0].root))
		files[1].Release()
	}
	n.ReleaseJob(1)
	if news := n.News(); news != nil {
		t.Errorf("the news is %+v", news)
	}
	n.awaitEmpty()
}

type owner struct {
	fill              byte // or 0 for an owner that has died
	writes, discarded atomic.Int32
}

func (o *owner) Discard() { o.discarded.Add(1) }

func (o *owner) Write(path string) error {
	o.writes.Add(1)
	if o.fill == 0 {
		return io.ErrClosedPipe
	}
	return os.WriteFile(path, content(o.fill), 0o600)
}

func TestAValueInARunnerIsWrittenOnlyIfSomeoneElseWantsIt(t *testing.T) {
	from, to := newNode(t, false), newNode(t, false)
	from.runnerTimeout = time.Hour
	taken, fetched, dropped, stored := &owner{fill: 'a'}, &owner{fill: 'b'}, &owner{fill: 'c'}, &owner{fill: 'd'}
	d := from.AddInRunner(idOf('a'), size, taken)
	if !d.Take() {
		t.Fatal("it cannot be taken")
	}
	d.UsedUp()
	from.awaitGone('a')

	d = from.AddInRunner(idOf('b'), size, fetched)
	pin := to.pinning(t.Context(), 'b')
	to.answer('b', "", from.asSource())
	to.checkPin(pin, 'b')
	late := d.Take()

	d = from.AddInRunner(idOf('c'), size, dropped)
	from.Obey(&protocol.ValueOrder{ValueID: idOf('c'), Drop: true})
	_ = d.Settle(t.Context())

	d = from.AddInRunner(idOf('d'), size, stored)
	from.Obey(&protocol.ValueOrder{ValueID: idOf('d'), Store: true})
	late = late || d.Take()
	from.awaitStored('d')

	counts := []int32{taken.writes.Load(), fetched.writes.Load(), dropped.writes.Load(), dropped.discarded.Load()}
	if late || !slices.Equal(counts, []int32{0, 1, 0, 1}) {
		t.Errorf("taken late: %t; the counts are %v", late, counts)
	}
}

func TestAValueInARunnerThatNobodyTakesGetsItsFileOrIsReportedLost(t *testing.T) {
	n := newNode(t, false)
	n.runnerTimeout = 10 * time.Millisecond
	alive := &owner{fill: 'a'}
	if d := n.AddInRunner(idOf('a'), size, alive); d.Take() {
		d.GiveBack()
	}
	n.AddInRunner(idOf('b'), size, &owner{})
	n.awaitGone('b')
	n.await("its file", func(*protocol.ValueNews) bool { return alive.writes.Load() == 1 })
	n.checkPin(n.pinning(t.Context(), 'a'), 'a')
}

func TestACallGoesOnWhenItsValueArrivesAnotherWay(t *testing.T) {
	n := newNode(t, false)
	pin := n.pinning(t.Context(), 'a')
	n.await("a want", func(news *protocol.ValueNews) bool { return len(news.Wanted) == 1 })
	n.add('a', false)
	n.checkPin(pin, 'a')
}
