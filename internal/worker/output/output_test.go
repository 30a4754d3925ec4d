package output

import (
	"bytes"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestLimiterKeepsHeadAndTail(t *testing.T) {
	for _, c := range []struct {
		stream, head, tail string
		omitted            int64
	}{
		{"0123456789", "0123456789", "", 0},
		{
			"0123456789abcdefghijklmnopqrstuvwxyz", "01234\n[sortie: the head",
			"ends]\n[sortie: 26B of output left out here; raise --max-output to keep it]\nvwxyz", 26,
		},
	} {
		for _, piece := range []int{1, 3, 100} {
			var kept bytes.Buffer
			l := NewLimiter(&kept, 10)
			for rest := c.stream; rest != ""; rest = rest[min(piece, len(rest)):] {
				_, _ = l.Write([]byte(rest[:min(piece, len(rest))]))
			}
			omitted, err := l.Close()
			if err != nil || omitted != c.omitted || !strings.HasPrefix(kept.String(), c.head) ||
				!strings.HasSuffix(kept.String(), c.tail) {
				t.Errorf("in pieces of %d: kept %q, left out %d, %v", piece, &kept, omitted, err)
			}
		}
	}
}

func TestSpoolReadsAcrossMemoryAndFile(t *testing.T) {
	var s Spool
	defer s.Close()
	var all []byte
	for i := range 200 {
		piece := bytes.Repeat([]byte{byte(i)}, 1000)
		if _, err := s.Write(piece); err != nil {
			t.Fatal(err)
		}
		all = append(all, piece...)
	}
	for offset := 0; offset < len(all); offset += 7001 {
		got, err := s.Read(int64(offset), 9000)
		if err != nil || !bytes.Equal(got.Data, all[offset:min(offset+9000, len(all))]) {
			t.Fatalf("wrong bytes at %d: %v", offset, err)
		}
	}
}

func TestLimiterSaysOnceThatItHoldsOutputBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, c := range []struct {
			piece string
			pause time.Duration
		}{{"x", time.Second}, {strings.Repeat("x", 40), 0}} {
			var kept bytes.Buffer
			l := NewLimiter(&kept, 100)
			_, _ = l.Write(make([]byte, 50))
			for range 4 {
				_, _ = l.Write([]byte(c.piece))
				time.Sleep(c.pause)
			}
			if strings.Count(kept.String(), "the tail follows") != 1 {
				t.Errorf("before its end the stream has %q", &kept)
			}
		}
	})
}
