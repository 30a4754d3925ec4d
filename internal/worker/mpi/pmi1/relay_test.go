package pmi1

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/fxamacker/cbor/v2"
	"github.com/sortie-hpc/sortie/internal/protocol/barrier"
)

// exchange is a line that a simulated rank sends, and the reply that it must get.
type exchange struct{ line, reply string }

// network runs an attempt whose signals are delayed, repeated and lost.
type network struct {
	*attempt
	random    *rand.Rand
	connected []bool
	up, down  [][]barrier.Signal // in flight, by part

	scripts [][]exchange // what each rank has yet to do
	blocked []bool
}

func newNetwork(t *testing.T, seed uint64) *network {
	random := rand.New(rand.NewPCG(seed, 0))
	layout := make(Layout, 2+random.IntN(3))
	for part := range layout {
		layout[part] = 1 + random.IntN(2)
	}
	parts, size := len(layout), layout.Size()
	n := &network{
		attempt: newAttempt(t, layout...).initAll(), random: random,
		connected: make([]bool, parts), up: make([][]barrier.Signal, parts), down: make([][]barrier.Signal, parts),
		scripts: make([][]exchange, size), blocked: make([]bool, size),
	}
	for round := range 4 {
		for rank := range size {
			peer := random.IntN(size)
			n.scripts[rank] = append(n.scripts[rank],
				exchange{
					fmt.Sprintf("cmd=put kvsname=k key=%d.%d value=%[2]d.%[1]d", round, rank), "cmd=put_result rc=0\n",
				},
				exchange{barrierLine, "cmd=barrier_out rc=0\n"},
				exchange{
					fmt.Sprintf("cmd=get kvsname=k key=%d.%d", round, peer),
					fmt.Sprintf("cmd=get_result rc=0 value=%d.%d\n", peer, round),
				})
		}
	}
	return n
}

func (n *network) send(queues [][]barrier.Signal, part int, signals ...barrier.Signal) {
	if n.connected[part] {
		queues[part] = append(queues[part], signals...)
	}
}

// next takes the oldest signal in flight, and sometimes puts a copy at the back.
func (n *network) next(queues [][]barrier.Signal, part int) barrier.Signal {
	s := queues[part][0]
	queues[part] = queues[part][1:]
	if n.random.IntN(8) == 0 {
		n.send(queues, part, s)
	}
	return s
}

func (n *network) cut(part int) { n.connected[part], n.up[part], n.down[part] = false, nil, nil }

func (n *network) apply(part int, step Effects) {
	if step.Abort != nil {
		n.t.Fatalf("abort: %+v", *step.Abort)
	}
	for _, reply := range step.Replies {
		if !n.blocked[reply.Rank] || reply.Line != n.scripts[reply.Rank][0].reply {
			n.t.Fatalf("unexpected reply %+v", reply)
		}
		n.blocked[reply.Rank], n.scripts[reply.Rank] = false, n.scripts[reply.Rank][1:]
	}
	n.send(n.up, part, step.Signals...)
}

// moves lists what could happen next, faults aside.
func (n *network) moves() []func() {
	var moves []func()
	for part, engine := range n.engines {
		if !n.connected[part] {
			moves = append(moves, func() {
				n.connected[part] = true
				n.send(n.up, part, engine.Resend()...)
				n.send(n.down, part, n.relay.Replay(part)...)
			})
		}
		if len(n.up[part]) > 0 {
			moves = append(moves, func() {
				for _, d := range n.relay.Handle(part, n.next(n.up, part)) {
					n.send(n.down, d.Part, d.Signal)
				}
			})
		}
		if len(n.down[part]) > 0 {
			moves = append(moves, func() { n.apply(part, engine.Receive(n.next(n.down, part))) })
		}
	}
	for rank, script := range n.scripts {
		if len(script) > 0 && !n.blocked[rank] {
			moves = append(moves, func() {
				part := n.partOf(rank)
				n.blocked[rank] = true
				n.apply(part, n.engines[part].Handle(rank, script[0].line))
			})
		}
	}
	return moves
}

// settle runs until nothing more can happen.
func (n *network) settle(faults int) {
	for moves := n.moves(); len(moves) > 0; moves = n.moves() {
		moves[n.random.IntN(len(moves))]()
		if faults == 0 || n.random.IntN(12) > 0 {
			continue
		}
		faults--
		if n.random.IntN(2) == 0 {
			n.cut(n.random.IntN(len(n.engines)))
			continue
		}
		n.relay = barrier.NewRelay(len(n.engines))
		for part := range n.engines {
			n.cut(part)
		}
	}
}

func TestSignalsSurviveCutsAndRestarts(t *testing.T) {
	for seed := range uint64(500) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			n := newNetwork(t, seed)
			n.settle(n.random.IntN(30))
			if rank := slices.Index(n.blocked, true); rank >= 0 {
				t.Fatalf("rank %d hangs in %q", rank, n.scripts[rank][0].line)
			}
			n.apply(0, n.engines[0].Exited(0))
			n.cut(n.random.IntN(len(n.engines)))
			n.settle(3)
			for _, engine := range n.engines[1:] {
				if rank, ok := engine.ExitedEarly(); rank != 0 || !ok {
					t.Fatalf("deserter is %d, %t; want 0", rank, ok)
				}
			}
		})
	}
}

func TestOnePartRestoresAReleaseForAll(t *testing.T) {
	relay := barrier.NewRelay(3)
	release := barrier.Signal{Kind: barrier.Released, Round: 5, Puts: []byte("a b\n")}
	if got := relay.Handle(1, barrier.Signal{Kind: barrier.Entered, Round: 5}); got != nil {
		t.Fatalf("released early: %v", got)
	}
	got, want := relay.Handle(0, release), []barrier.Delivery{
		{Part: 0, Signal: release}, {Part: 1, Signal: release}, {Part: 2, Signal: release},
	}
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
	if got := relay.Replay(2); !reflect.DeepEqual(got, []barrier.Signal{release}) {
		t.Fatalf("replayed %v", got)
	}
}

func TestSignalsCarryAnyBytes(t *testing.T) {
	want := barrier.Signal{Kind: barrier.Released, Round: 2, Puts: []byte("key \xff\n"), Rank: 3}
	var viaJSON, viaCBOR barrier.Signal
	text, _ := json.Marshal(want)
	binary, _ := cbor.Marshal(want)
	if json.Unmarshal(text, &viaJSON) != nil || cbor.Unmarshal(binary, &viaCBOR) != nil ||
		!reflect.DeepEqual(viaJSON, want) || !reflect.DeepEqual(viaCBOR, want) {
		t.Errorf("got %v and %v, want %v", viaJSON, viaCBOR, want)
	}
}
