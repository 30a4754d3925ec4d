package pmi1

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sortie-hpc/sortie/internal/protocol/barrier"
)

const (
	initLine    = "cmd=init pmi_version=1 pmi_subversion=1\n"
	initReply   = "cmd=response_to_init rc=0 pmi_version=1 pmi_subversion=1"
	barrierLine = "cmd=barrier_in\n"
)

// attempt is a set of engines whose relay delivers at once.
type attempt struct {
	t       *testing.T
	layout  Layout
	engines []*Engine
	relay   *barrier.Relay
}

func newAttempt(t *testing.T, layout ...int) *attempt {
	a := &attempt{t: t, layout: layout, relay: barrier.NewRelay(len(layout))}
	for part := range layout {
		a.engines = append(a.engines, NewEngine("k", layout, part))
	}
	return a
}

func (a *attempt) partOf(rank int) int {
	part := 0
	for rank >= a.layout.First(part+1) {
		part++
	}
	return part
}

// carryOut returns what all ranks see of a step, as lines of a transcript.
func (a *attempt) carryOut(part int, step Effects) []string {
	var seen []string
	for _, reply := range step.Replies {
		line, ok := strings.CutSuffix(reply.Line, "\n")
		if !ok {
			a.t.Errorf("reply %q has no newline", line)
		}
		seen = append(seen, fmt.Sprintf("%d: %s", reply.Rank, line))
	}
	if abort := step.Abort; abort != nil {
		cause, _, _ := strings.Cut(abort.Message, ";")
		seen = append(seen, strings.TrimSpace(fmt.Sprintf("%d aborts with %d %s", abort.Rank, abort.Code, cause)))
	}
	if len(a.layout) == 1 && len(step.Signals)+len(a.engines[0].Resend()) > 0 {
		a.t.Error("a lone part has signals")
	}
	for _, signal := range step.Signals {
		for _, d := range a.relay.Handle(part, signal) {
			seen = append(seen, a.carryOut(d.Part, a.engines[d.Part].Receive(d.Signal))...)
		}
	}
	return seen
}

func (a *attempt) say(rank int, line string) []string {
	part := a.partOf(rank)
	return a.carryOut(part, a.engines[part].Handle(rank, line))
}

func (a *attempt) expect(rank int, line string, want ...string) {
	a.t.Helper()
	if got := a.say(rank, line); !slices.Equal(got, want) {
		a.t.Fatalf("rank %d said %.80q\n got %q\nwant %q", rank, line, got, want)
	}
}

func (a *attempt) initAll() *attempt {
	for rank := range a.layout.Size() {
		a.expect(rank, initLine, fmt.Sprintf("%d: %s", rank, initReply))
	}
	return a
}

func TestStartUp(t *testing.T) {
	for _, layout := range []Layout{{3}, {2, 1}, {1, 1, 1}} {
		a := newAttempt(t, layout...).initAll()
		a.expect(2, "cmd=get_maxes", "2: cmd=maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max=1024")
		a.expect(2, "cmd=get_appnum", "2: cmd=appnum rc=0 appnum=0")
		a.expect(2, "cmd=get_universe_size", "2: cmd=universe_size rc=0 size=3")
		a.expect(2, "cmd=get_my_kvsname", "2: cmd=my_kvsname rc=0 kvsname=k")
		a.expect(2, "cmd=get kvsname=k key=card", "2: cmd=get_result rc=-1 msg=key_not_found")
		for _, value := range []string{"port=1  cmd=abort value=\xff ", "put again"} {
			a.expect(0, "key=card  extra=1 cmd=put kvsname=k value="+value+"\n", "0: cmd=put_result rc=0")
			a.expect(2, barrierLine)
			a.expect(0, barrierLine)
			a.expect(1, barrierLine, "0: cmd=barrier_out rc=0", "1: cmd=barrier_out rc=0", "2: cmd=barrier_out rc=0")
			a.expect(2, "cmd=get kvsname=k key=card", "2: cmd=get_result rc=0 value="+value)
		}
		a.expect(2, "cmd=finalize", "2: cmd=finalize_ack rc=0")
		a.expect(2, initLine, "2: "+initReply)
	}
}

func TestProcessMapping(t *testing.T) {
	for want, layout := range map[string]Layout{
		"rc=0 value=(vector,(0,1,4))":                 {4},
		"rc=0 value=(vector,(0,2,4),(2,1,3))":         {4, 4, 3},
		"rc=0 value=(vector,(0,1,1),(1,1,2),(2,2,1))": {1, 2, 1, 1},
		"rc=-1 msg=key_not_found":                     slices.Repeat(Layout{1, 2}, 100),
	} {
		newAttempt(t, layout...).initAll().expect(0, "cmd=get kvsname=k key=PMI_process_mapping",
			"0: cmd=get_result "+want)
	}
}

func TestRefusalsAreAnswered(t *testing.T) {
	a := newAttempt(t, 1).initAll()
	for _, verb := range []string{"publish", "unpublish", "lookup"} {
		a.expect(0, "cmd="+verb+"_name service=s", "0: cmd="+verb+"_result rc=1 msg=sortie_has_no_name_service")
	}
	for line := range strings.Lines("mcmd=spawn\ntotspawns=2\nspawnssofar=1\narg1=x " +
		"endcmd\nendcmd\nmcmd=spawn\ntotspawns=2\nspawnssofar=2\n") {
		a.expect(0, line)
	}
	a.expect(0, "endcmd\n", "0: cmd=spawn_result rc=-1 msg=sortie_cannot_spawn")
	a.expect(0, "cmd=put kvsname=other key=a value=b", "0: cmd=put_result rc=-1 msg=unknown_kvsname")
	a.expect(0, "cmd=get kvsname=other key=PMI_process_mapping", "0: cmd=get_result rc=-1 msg=key_not_found")
	for _, words := range []string{"value=b", "key=" + strings.Repeat("a", 65),
		"key=a value=" + strings.Repeat("b", 1025)} {
		a.expect(0, "cmd=put kvsname=k "+words, "0: cmd=put_result rc=-1 msg=bad_key_or_value_length")
	}
}

func TestAborts(t *testing.T) {
	long := strings.Repeat("x", MaxLine+1)
	for lines, want := range map[string]string{
		initLine + "cmd=abort exitcode=7 error_msg=gave up": "7",
		"cmd=abort":                          "1",
		"cmd=init pmi_version=2":             `1 wants PMI version "2", and sortie serves version 1`,
		barrierLine:                          `1 broke the PMI-1 protocol with "cmd=barrier_in"`,
		initLine + "hello":                   `1 broke the PMI-1 protocol with "hello"`,
		initLine + long:                      `1 broke the PMI-1 protocol with "` + long[:60] + `"`,
		initLine + barrierLine + barrierLine: "1 entered a PMI barrier twice",
	} {
		a := newAttempt(t, 1, 2)
		all := slices.Collect(strings.Lines(lines))
		for _, line := range all[:len(all)-1] {
			a.say(2, line)
		}
		a.expect(2, all[len(all)-1], "2 aborts with "+want)
		a.expect(1, "cmd=abort exitcode=9")
	}
}

func TestStoreIsBounded(t *testing.T) {
	const overflow = " aborts with 1 and its peers put more than 64 MiB of PMI keys"
	value := strings.Repeat("v", maxValue)
	fill := func(a *attempt, rank, puts int) (last []string) {
		for i := 0; i < puts && !a.engines[rank].aborted; i++ {
			last = a.say(rank, fmt.Sprintf("cmd=put kvsname=k key=%d-%d value=%s", rank, i, value))
		}
		return last
	}
	if got := fill(newAttempt(t, 1).initAll(), 0, barrier.MaxPuts/maxValue); got[0] != "0"+overflow {
		t.Errorf("one part: %q", got)
	}
	a := newAttempt(t, 1, 1).initAll()
	fill(a, 0, barrier.MaxPuts/maxValue/2)
	fill(a, 1, barrier.MaxPuts/maxValue/2)
	a.expect(0, barrierLine)
	a.expect(1, barrierLine, "0"+overflow, "1"+overflow)
}

func TestDeserter(t *testing.T) {
	// An event is a rank's number, then i for init, f for finalize or x for exit.
	for _, c := range []struct {
		name, events string
		want         int // what the part with ranks 0 and 1 reports, or -1
	}{
		{"no rank speaks PMI", "0x 2x", -1},
		{"a local rank leaves", "0i 1i 2i 1x", 1},
		{"a remote rank leaves", "0i 1i 2i 2x", 2},
		{"a rank leaves before anyone has started", "2x 0i", 2},
		{"the first to leave is named", "0i 1i 2i 2x 1x", 2},
		{"a rank leaves after finalizing", "0i 1i 2i 2f 2x", -1},
		{"all leave without finalizing", "0i 1i 2i 2x 0x 1x", -1},
		{"the others have finalized", "0i 1i 2i 0f 1f 2x", -1},
	} {
		a := newAttempt(t, 2, 1)
		for event := range strings.FieldsSeq(c.events) {
			switch rank := int(event[0] - '0'); event[1] {
			case 'i':
				a.say(rank, initLine)
			case 'f':
				a.say(rank, "cmd=finalize")
			case 'x':
				a.carryOut(a.partOf(rank), a.engines[a.partOf(rank)].Exited(rank))
			}
		}
		if rank, ok := a.engines[0].ExitedEarly(); ok != (c.want >= 0) || ok && rank != c.want {
			t.Errorf("%s: got %d, %t; want %d", c.name, rank, ok, c.want)
		}
	}
}
