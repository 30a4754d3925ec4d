package core_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

var table = protocol.ValueID{Job: 1, Name: "table"}

func TestAnArgumentLeavesTheServerOnceAndSpreadsAsATree(t *testing.T) {
	s := newHolderScript(newCluster(t, slices.Repeat([]int{1}, 16)...), nil)
	for _, w := range s.workers {
		s.wants(w.Host, table, "")
	}
	var rounds []int
	fromServer := 0
	for len(s.orders) > 0 {
		round := s.orders
		s.orders, rounds = nil, append(rounds, len(round))
		var news []string
		for _, order := range round {
			news = append(news, order[:1])
			fromServer += strings.Count(order, "server")
		}
		for _, host := range news {
			held := protocol.ValueNews{Held: []protocol.Copy{{ValueID: table, Size: 128 * megabyte}}}
			s.Values.Table.TakeNews(s.worker(host).id, &held)
		}
		s.settleValues()
	}
	if fromServer != 1 || !slices.Equal(rounds, []int{1, 2, 6, 7}) {
		t.Errorf("the server sent it %d times, and the rounds had %v transfers", fromServer, rounds)
	}
}

func TestAWorkerThatGoesDoesNotHoldUpThoseBehindIt(t *testing.T) {
	s := newHolderScript(newCluster(t, 1, 1), nil)
	s.wants("a", table, "")
	s.wants("b", table, "")
	s.expectOrders("a fetches table from the server")
	s.lose("a")
	s.expectOrders("b fetches table from the server")
}

func TestAPeerThatDoesNotAnswerIsPassedOver(t *testing.T) {
	s := newHolderScript(newCluster(t, 1, 1, 1), nil)
	s.call(takes())
	_, maker := s.running(0)
	s.give(0, megabyte, "x")
	others := slices.DeleteFunc([]string{"a", "b", "c"}, func(host string) bool { return host == maker.Host })
	second, reader := others[0], others[1]
	s.holds(second, s.names[0], megabyte, false)

	s.wants(reader, s.names[0], "")
	s.expectOrders(reader + " fetches v0 from " + maker.Host)
	s.wants(reader, s.names[0], maker.Host)
	s.expectOrders(reader + " fetches v0 from " + second + " or the relay")
	s.wants(reader, s.names[0], second)
	s.expectOrders(maker.Host + " stores v0")
	s.stored(maker.Host, 0)
	s.expectOrders(reader + " fetches v0 from the server")
}

func TestAChainKeepsItsCoreAndEndsBeforeTheNextBegins(t *testing.T) {
	s := newHolderScript(newCluster(t, 2), nil)
	s.call(takes(), takes(), takes(), takes(1))
	s.expect("1.0 starts on a", "1.1 starts on a")
	first, _ := s.running(1)
	s.give(1, 32*megabyte, "x")
	s.expect("1.3 starts on a")
	if second, _ := s.running(3); !slices.Equal(second.Share.Cores, first.Share.Cores) {
		t.Errorf("the value was made on cores %v, and is read on %v", first.Share.Cores, second.Share.Cores)
	}
}

func TestACallTakesTheCoresOfItsInputAmongFreeOnes(t *testing.T) {
	s := newHolderScript(newCluster(t, 2), nil)
	s.call(takes(), takes())
	first, _ := s.running(1)
	s.give(0, 0, "x")
	s.give(1, 32*megabyte, "x")
	s.call(takes(1))
	if second, _ := s.running(2); !slices.Equal(second.Share.Cores, first.Share.Cores) {
		t.Errorf("the value was made on cores %v, and is read on %v", first.Share.Cores, second.Share.Cores)
	}
}

func TestACallGoesToMostOfItsInput(t *testing.T) {
	for large := range task.Ordinal(2) {
		s := newHolderScript(newCluster(t, 1, 1), nil)
		s.call(takes(), takes())
		_, holder := s.running(large)
		s.give(large, 2*megabyte, "x")
		s.give(1-large, megabyte, "x")
		s.call(takes(0, 1))
		if _, w := s.running(2); w != holder {
			t.Errorf("the call runs on %s, and most of its input is on %s", w.Host, holder.Host)
		}
	}
}

func TestACallWaitsForItsDataOnlyAsLongAsMovingItWouldTake(t *testing.T) {
	begin := func() *holderScript {
		s := newHolderScript(newCluster(t, 1), nil)
		s.call(takes())
		s.give(0, 1000*megabyte, "x")
		s.call(takes())
		s.join("b", 1)
		s.call(takes(0), takes())
		s.expect("1.0 starts on a", "1.1 starts on a", "1.3 starts on b")
		s.give(3, 0, "x")
		s.wait(time.Second)
		s.expect()
		return s
	}
	s := begin()
	if why := s.Status.WhyTask(id(1, 2)).Reason; !strings.Contains(why, "waits for room on worker 1") {
		t.Errorf("the reason is %q", why)
	}
	s.give(1, 0, "x")
	s.expect("1.2 starts on a")

	s = begin()
	s.wait(2 * time.Second)
	s.expect("1.2 starts on b")
}

func TestWhatMayBecomeOfAValue(t *testing.T) {
	for name, test := range map[string]struct {
		change  func(*task.Job, *task.Step)
		call    task.Call
		readers int
		holds   bool // the script has the future
		want    protocol.Holding
	}{
		"one reader":       {readers: 1, want: protocol.HandOver},
		"two readers":      {readers: 2, want: protocol.Hold},
		"the script reads": {readers: 1, holds: true, want: protocol.Hold},
		"a reader that may be retried": {
			change: func(_ *task.Job, step *task.Step) { step.Retries = 1 }, readers: 1, want: protocol.Hold,
		},
		"a named executor": {
			change: func(job *task.Job, _ *task.Step) { job.Name = "n" }, readers: 1, want: protocol.Hold,
		},
		"no lost retries": {change: func(_ *task.Job, step *task.Step) { step.LostRetries = 0 }},
		"a result file":   {change: func(_ *task.Job, step *task.Step) { step.Creates = task.Paths{"out{index}"} }},
		"a file to read":  {change: func(_ *task.Job, step *task.Step) { step.Reads = []string{"in"} }},
		"an output file":  {change: func(_ *task.Job, step *task.Step) { step.Stdout = "out{index}" }},
		"an actor's user": {call: task.Call{Once: true}, readers: 1},
	} {
		s := newHolderScript(newCluster(t), test.change)
		s.call(append([]task.Call{test.call}, slices.Repeat([]task.Call{takes(0)}, test.readers)...)...)
		if !test.holds {
			s.drop(0)
		}
		s.join("a", 1)
		if p, _ := s.running(0); p.Holding != test.want {
			t.Errorf("with %s, the holding is %d, want %d", name, p.Holding, test.want)
		}
	}
}
