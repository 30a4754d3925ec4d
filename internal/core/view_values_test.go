package core_test

import (
	"encoding/json"
	"reflect"
	"testing"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/protocol"
)

func (c *cluster) expectShown(got, want any) {
	c.t.Helper()
	if !reflect.DeepEqual(got, want) {
		gotText, _ := json.Marshal(got)
		wantText, _ := json.Marshal(want)
		c.t.Errorf("got  %s\nwant %s", gotText, wantText)
	}
}

func (c *cluster) holder(host string, copies api.Copies) api.Holder {
	copies.Transfers = append([]api.Transfer{}, copies.Transfers...)
	return api.Holder{Worker: uint32(c.worker(host).id), Host: host, Copies: copies}
}

func TestViewsFollowAValueFromWorkerToWorker(t *testing.T) {
	s := newChain(t)
	spilled := protocol.Copy{ValueID: s.names[1], Size: megabyte, Kept: true, Spilled: true}
	s.tell("a", protocol.ValueNews{Held: []protocol.Copy{spilled}})
	s.wants("b", s.names[1], "")
	result := api.Transfer{Job: 1, Task: "1", Bytes: megabyte, Source: api.FromWorker, From: "a"}
	s.expectShown(s.Status.WhyTask(id(1, 1)).Values, &api.Values{Holders: []api.Holder{
		s.holder("a", api.Copies{Count: 1, Bytes: megabyte, OnlyCopyBytes: megabyte, SpilledBytes: megabyte}),
		s.holder("b", api.Copies{Transfers: []api.Transfer{result}}),
	}})

	s.holds("b", s.names[1], megabyte, false)
	s.stored("a", 1)
	s.wants("b", protocol.ValueID{Job: 1, Name: "file"}, "")
	file := api.Transfer{Job: 1, Source: api.FromServer}
	b := s.holder("b", api.Copies{Count: 1, Bytes: megabyte, Transfers: []api.Transfer{file}})
	s.expectShown(s.Status.WhyJob(1).Values, &api.Values{StoredBytes: megabyte, Holders: []api.Holder{
		s.holder("a", api.Copies{Count: 1, Bytes: megabyte, SpilledBytes: megabyte}), b,
	}})
	s.expectShown(s.Status.Workers()[1].Values, b.Copies)
}

func TestAValueIsShownAsLostOnlyWhenItIs(t *testing.T) {
	s := newChain(t)
	s.restart(len(s.journal))
	s.expectShown(s.Status.WhyJob(1).Values, (*api.Values)(nil)) // its worker has yet to report

	s = newChain(t)
	s.lose("a")
	s.expectShown(s.Status.WhyJob(1).Values, &api.Values{Holders: []api.Holder{}, LostBytes: megabyte})
}

func TestWhySaysThatAValueHasChanged(t *testing.T) {
	s := newChain(t)
	s.expectHolders(1, "a")
	s.remakeChain("other", "another")
	s.expectWhy(s.Status.WhyTask(id(1, 1)), "did not give the same value", "sortie logs")
}
