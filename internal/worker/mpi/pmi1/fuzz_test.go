package pmi1

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/sortie-hpc/sortie/internal/protocol/barrier"
)

const conversation = initLine + initLine + "cmd=put kvsname=k key=a value=b c\n" + barrierLine + barrierLine +
	"cmd=get kvsname=k key=a\nmcmd=spawn\ncmd=get_maxes\nendcmd\ncmd=finalize\ncmd=abort exitcode=3\n"

// survive feeds lines to two ranks in turn, and a signal after each. Whatever they hold,
// every reply must be one line for a local rank, and nothing may follow an abort.
func survive(t *testing.T, lines string, kind uint8, round uint64, number int, puts []byte) {
	engine, relay := NewEngine("k", Layout{1, 2}, 1), barrier.NewRelay(2)
	signal := barrier.Signal{Kind: barrier.Kind(kind), Round: round, Rank: number, Puts: puts}
	aborted := false
	check := func(step Effects) {
		if aborted && (step.Abort != nil || len(step.Replies) > 0) {
			t.Fatalf("%+v after an abort, given %q", step, lines)
		}
		aborted = aborted || step.Abort != nil
		for _, reply := range step.Replies {
			if reply.Rank < 1 || reply.Rank > 2 || strings.Index(reply.Line, "\n") != len(reply.Line)-1 {
				t.Fatalf("bad reply %+v, given %q", reply, lines)
			}
		}
	}
	for i, line := range strings.Split(lines, "\n") {
		check(engine.Handle(1+i%2, line))
		check(engine.Receive(signal))
		for _, d := range relay.Handle(number+i%2, signal) {
			check(engine.Receive(d.Signal))
		}
	}
	if rank, _ := engine.ExitedEarly(); rank < 0 || rank > 2 {
		t.Fatalf("deserter %d is not a rank", rank)
	}
}

func FuzzEngine(f *testing.F) {
	for kind := range uint8(6) {
		f.Add(conversation, kind, uint64(1), 0, []byte("a b\n"))
		f.Add(conversation, kind, ^uint64(0), -1, []byte("\n \nno-newline"))
	}
	f.Fuzz(survive)
}

func TestMutatedConversations(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 5000 {
		text := []byte(conversation)
		for range random.IntN(4) {
			text[random.IntN(len(text))] = " =\n\x00\xffa9"[random.IntN(7)]
		}
		survive(t, string(text), uint8(random.IntN(6)), random.Uint64N(3), random.IntN(6)-1,
			text[random.IntN(len(text)):])
	}
}
