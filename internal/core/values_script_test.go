package core_test

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core/values"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

const megabyte = 1 << 20

// holderScript is an executor's client, as job 1 of a cluster. It notes the orders about values, in which "v0" is
// the value of call 0. The test itself answers for the workers.
type holderScript struct {
	*cluster
	seq     uint64
	names   map[task.Ordinal]protocol.ValueID // of each call's latest value
	labels  map[string]string
	orders  []string
	deleted []string
	// otherFiles has what the attempts of some calls find out about their files.
	otherFiles map[task.Ordinal]string
}

// newHolderScript makes an attached job, and may change it and its one step first.
func newHolderScript(c *cluster, change func(*task.Job, *task.Step)) *holderScript {
	s := &holderScript{cluster: c, names: map[task.Ordinal]protocol.ValueID{}, labels: map[string]string{}}
	job := &task.Job{Attached: true, Python: &task.Python{Executable: "python"}}
	step := task.Step{Source: task.Calls, LostRetries: task.DefaultLostRetries}
	if change != nil {
		change(job, &step)
	}
	c.onValue = s.noteOrder
	c.submit(&task.Submission{Client: "script", Job: job, Steps: []task.Step{step}, Open: true})
	c.Jobs.Attend(1, 1)
	return s
}

func (s *holderScript) label(name string) string {
	if label, known := s.labels[name]; known {
		return label
	}
	return name
}

func (s *holderScript) noteOrder(w *worker, order *protocol.ValueOrder) {
	var words []string
	for word, given := range map[string]bool{
		"drops": order.Drop, "keeps": order.Keep, "misses": order.Missing, "stores": order.Store,
		"fetches": order.Source != nil,
	} {
		if given {
			words = append(words, word)
		}
	}
	slices.Sort(words)
	text := fmt.Sprint(w.Host, " ", strings.Join(words, " and "), " ", s.label(order.Name))
	switch source := order.Source; {
	case source == nil:
	case source.Peer == nil:
		text += " from the server"
	case source.Relay:
		text += " from " + source.Peer.Host + " or the relay"
	default:
		text += " from " + source.Peer.Host
	}
	s.orders = append(s.orders, text)
}

func takes(inputs ...task.Ordinal) task.Call { return task.Call{Inputs: inputs} }

func passes(blob string) task.Call { return task.Call{Args: task.Value{Parts: []string{blob}}} }

func (s *holderScript) call(calls ...task.Call) {
	s.seq++
	batch := task.Batch{Calls: calls, Needs: []task.Needs{cores(1)}}
	s.submit(&task.Submission{Client: "script", Seq: s.seq, Batches: []task.Batch{batch}, Open: true})
}

func (s *holderScript) release(release api.Release) {
	s.must(s.Values.Release(1, release))
	s.settleValues()
}

func (s *holderScript) drop(futures ...task.Ordinal) { s.release(api.Release{Futures: futures}) }

// running returns the attempt of a call, and its worker.
func (s *holderScript) running(o task.Ordinal) (*part, *worker) {
	s.t.Helper()
	for _, w := range s.workers {
		if i := slices.IndexFunc(w.parts, func(p *part) bool { return p.Task == id(1, o) && !p.ended }); i >= 0 {
			return w.parts[i], w
		}
	}
	s.t.Fatalf("call %d is on no worker", o)
	return nil, nil
}

// give ends a call with a large value that has some checksum. With no size, the value is small.
func (s *holderScript) give(o task.Ordinal, size int64, checksum string) {
	s.t.Helper()
	p, w := s.running(o)
	value := task.Value{Data: []byte(checksum)}
	if size > 0 {
		name := protocol.ResultName(p.Attempt, 0) + ".crc-" + checksum
		if p.Holding == protocol.HandOver {
			name = protocol.ResultName(p.Attempt, 0)
		}
		value = task.Value{Blob: name, Size: size, Held: p.Holding != protocol.StoreFirst}
		s.names[o], s.labels[name] = protocol.ValueID{Job: 1, Name: name}, fmt.Sprint("v", o)
	}
	s.end(w, p, task.Succeeded)
	w.reports[len(w.reports)-1].Product = protocol.Product{Values: []task.Value{value}, OtherFiles: s.otherFiles[o]}
	s.settleValues()
}

// settleValues also does the server's work, in a directory that has no value that the server has not heard of.
func (s *holderScript) settleValues() {
	for busy := true; busy; {
		s.settle()
		work := s.Values.Table.Disk.TakeWork()
		for _, blob := range work.Delete {
			s.deleted = append(s.deleted, s.label(blob.Name))
		}
		s.Values.Table.Disk.Deleted(work.Delete)
		for _, blob := range work.Look {
			s.Values.Table.Looked(blob, false)
		}
		busy = len(work.Look) > 0
	}
}

func (s *holderScript) tell(host string, news protocol.ValueNews) {
	s.Values.Table.TakeNews(s.worker(host).id, &news)
	s.settleValues()
}

func (s *holderScript) wants(host string, value protocol.ValueID, failed string) {
	s.tell(host, protocol.ValueNews{Wanted: []protocol.Want{{ValueID: value, Failed: failed}}})
}

func (s *holderScript) holds(host string, value protocol.ValueID, size int64, kept bool) {
	s.tell(host, protocol.ValueNews{Held: []protocol.Copy{{ValueID: value, Size: size, Kept: kept}}})
}

func (s *holderScript) stored(host string, o task.Ordinal) {
	s.tell(host, protocol.ValueNews{Stored: []protocol.ValueID{s.names[o]}})
}

func (s *holderScript) lose(host string) {
	s.kill(host)
	s.settleValues()
}

func (s *holderScript) locate(o task.Ordinal) values.Location {
	s.t.Helper()
	at, err := s.Values.Locate(id(1, o), false)
	s.must(err)
	s.settleValues()
	return at
}

// expectHolders requires that the script can fetch a call's value, and from which hosts.
func (s *holderScript) expectHolders(o task.Ordinal, want ...string) {
	s.t.Helper()
	at := s.locate(o)
	var hosts []string
	for _, peer := range at.Holders[s.names[o].Name] {
		hosts = append(hosts, peer.Host)
	}
	if at.Waiting+at.Failure != "" || !slices.Equal(hosts, want) {
		s.t.Fatalf("the value of call %d is at %+v, want it on %q", o, at, want)
	}
}

// expectOrders compares the orders about values since the last call.
func (s *holderScript) expectOrders(want ...string) {
	s.t.Helper()
	s.settleValues()
	if !slices.Equal(s.orders, want) {
		s.t.Fatalf("the orders are %q, want %q", s.orders, want)
	}
	s.orders = nil
	s.must(s.Validate())
}

func (s *holderScript) expectDeleted(want ...string) {
	s.t.Helper()
	if !slices.Equal(s.deleted, want) {
		s.t.Fatalf("the deleted blobs are %q, want %q", s.deleted, want)
	}
	s.deleted = nil
}
