package journal

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// sample is a cleanly closed file.
type sample struct {
	data     []byte
	payloads []string
	starts   []int // of the header, the snapshot, each commit and the closing frame
}

func newSample(t testing.TB) sample {
	// The last commit quotes a frame, which must not pass for one when that commit is torn.
	quote := string(appendFrameHeader(nil, fileName{1, 1}.salt(), 0, nil))
	s := sample{payloads: []string{"snapshot", "first", "\x00\x00\x00\x00", "a " + quote + " quoted"}}
	dir := t.TempDir()
	must(t, create(t, dir, 1, s.payloads[0], s.payloads[1:]...).Close())
	var err error
	s.data, err = os.ReadFile(filepath.Join(dir, "1-1.log"))
	must(t, err)
	s.starts = []int{0, fileHeaderSize}
	for i, payload := range s.payloads {
		s.starts = append(s.starts, s.starts[i+1]+frameHeaderSize+len(payload))
	}
	return s
}

// part numbers the header or frame that holds a byte.
func (s sample) part(offset int) int {
	after, _ := slices.BinarySearch(s.starts, offset+1)
	return after - 1
}

func decodeAll(data []byte) ([]string, error) {
	snapshot, commits, err := decode("file", data, 0)
	all := []string{string(snapshot)}
	for _, commit := range commits {
		all = append(all, string(commit.payload))
	}
	return all, err
}

// expectLoss checks a file whose first wrong byte is at an offset: a torn one keeps
// the commits before that byte, and any other is refused with the place.
func (s sample) expectLoss(t *testing.T, data []byte, offset int, torn bool) {
	t.Helper()
	got, err := decodeAll(data)
	part := s.part(offset)
	if torn && part > 1 {
		if want := s.payloads[:part-1]; err != nil || !slices.Equal(got, want) {
			t.Fatalf("torn at byte %d: read %q, %v; want %q", offset, got, err, want)
		}
		return
	}
	want := DamageError{Path: "file", Offset: int64(s.starts[part])}
	if damage, ok := errors.AsType[*DamageError](err); !ok || *damage != want {
		t.Fatalf("damaged at byte %d: read %q, %v; want %v", offset, got, err, &want)
	}
}

func TestTornAtEveryByte(t *testing.T) {
	s := newSample(t)
	for offset := range s.data {
		s.expectLoss(t, s.data[:offset], offset, true)
		for _, filler := range []byte{0, 0xaa} {
			if s.data[offset] != filler {
				s.expectLoss(t, slices.Concat(s.data[:offset], bytes.Repeat([]byte{filler}, 512)), offset, true)
			}
		}
	}
}

func TestEveryFlippedBit(t *testing.T) {
	s := newSample(t)
	closing := s.starts[len(s.starts)-1]
	for _, file := range [][]byte{s.data, s.data[:closing]} {
		for bit := range 8 * len(file) {
			data, offset := slices.Clone(file), bit/8
			data[offset] ^= 1 << (bit % 8)
			s.expectLoss(t, data, offset, s.part(offset) == s.part(len(file)-1))
		}
	}
}

func TestNewerVersionAsksForAnUpgrade(t *testing.T) {
	_, err := decodeAll(fileHeader(Version+1, 0))
	if newer, ok := errors.AsType[*VersionError](err); !ok || newer.Version != Version+1 ||
		!strings.Contains(err.Error(), "upgrade") {
		t.Fatal(err)
	}
}

func TestVersion1StaysReadable(t *testing.T) {
	expect(t, "testdata/v1", "snapshot", "first", "second")
}

// expectNothingInvented checks that any bytes are refused or yield the start of what was written.
func (s sample) expectNothingInvented(t *testing.T, data []byte) {
	t.Helper()
	got, err := decodeAll(data)
	if err == nil && (len(got) > len(s.payloads) || !slices.Equal(got, s.payloads[:len(got)])) {
		t.Fatalf("read %q from %q", got, data)
	}
}

func TestMutations(t *testing.T) {
	s, random := newSample(t), rand.New(rand.NewPCG(1, 1))
	for range 20_000 {
		data := slices.Clone(s.data)
		for range 1 + random.IntN(3) {
			from := random.IntN(len(data))
			to := min(from+1+random.IntN(40), len(data))
			switch random.IntN(4) {
			case 0:
				data[from] = byte(random.Uint32())
			case 1:
				clear(data[from:to])
			case 2:
				data = slices.Delete(data, from, to)
			case 3:
				data = slices.Insert(data, random.IntN(len(data)), slices.Clone(data[from:to])...)
			}
		}
		s.expectNothingInvented(t, data)
	}
}

func FuzzDecode(f *testing.F) {
	s := newSample(f)
	f.Add(s.data)
	f.Add(fileHeader(Version+1, 0))
	for _, start := range s.starts {
		f.Add(s.data[:start])
		f.Add(slices.Concat(s.data[:start], []byte(frameMark+"\xff\xff\xff\xff"), s.data[start+8:]))
	}
	f.Fuzz(s.expectNothingInvented)
}
