package shim

import (
	"bytes"
	"reflect"
	"testing"
)

func TestAVisitArrivesUnchangedOrNotAtAll(t *testing.T) {
	want := Request{Rank: 12, Dir: "/a b", Settings: "{}", Argv: []string{"", "\xff\n", ""}, Env: []string{""}}
	var sent bytes.Buffer
	if err := writeLists(&sent, []string{"12", "", want.Dir, want.Settings}, want.Argv, want.Env, nil); err != nil {
		t.Fatal(err)
	}
	for size := range sent.Len() {
		if new(Request).Read(bytes.NewReader(sent.Bytes()[:size])) == nil {
			t.Errorf("%d of %d bytes passed for a visit", size, sent.Len())
		}
	}
	var got Request
	if err := got.Read(&sent); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v and %v", got, err)
	}
}
