package bridge

import (
	"bytes"
	"strings"
	"testing"

	"github.com/sortie-hpc/sortie/internal/api"
)

func TestRepeatedRecordsArePassedOnOnce(t *testing.T) {
	batch := func(stream, first uint64, letters string) api.Records {
		return api.Records{Stream: stream, First: first, Data: bytes.Split([]byte(letters), nil)}
	}
	r := recordReader{next: map[uint64]uint64{}}
	got := r.take(&api.Results{Records: []api.Records{batch(1, 0, "abc"), batch(2, 5, "X"), batch(1, 0, "a"),
		batch(1, 1, "bcd")}})
	if text := string(bytes.Join(got, nil)); text != "abcXd" {
		t.Errorf("got %q", text)
	}
}

func TestRecordsLieBetweenValuesAndDetails(t *testing.T) {
	var frame resultFrame
	var out bytes.Buffer
	frame.addRecords([][]byte{[]byte("record,")})
	frame.addDetail(detail{}, [][]byte{[]byte("detail")})
	frame.addValue(0, []byte("value,"))
	frame.send(newFrameWriter(&out))
	if got := out.String(); !strings.Contains(got, `"records":[7]`) || !strings.HasSuffix(got, "}value,record,detail") {
		t.Errorf("got %q", out.Bytes())
	}
}
