package journal

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// remainsOf lists a file's snapshot and commits, with "" for what is lost.
func remainsOf(t *testing.T, dir string, data []byte) ([]string, error) {
	must(t, os.WriteFile(filepath.Join(dir, "1-1.log"), data, 0o600))
	remains, err := ReadRemains(dir)
	if err != nil {
		return nil, err
	}
	all := []string{string(remains.Snapshot)}
	for _, piece := range remains.Pieces {
		all = append(all, string(piece.Commit))
	}
	return all, nil
}

func TestAChangedByteCostsOnlyItsFrame(t *testing.T) {
	s, dir := newSample(t), t.TempDir()
	for offset := range s.data {
		data, want := slices.Clone(s.data), slices.Clone(s.payloads)
		data[offset] ^= 0x10
		if part := s.part(offset); part > len(want) { // the closing frame
			want = append(want, "")
		} else if part > 0 {
			want[part-1] = ""
		}
		if got, err := remainsOf(t, dir, data); err != nil || !slices.Equal(got, want) {
			t.Fatalf("byte %d: read %q, %v; want %q", offset, got, err, want)
		}
	}
}

func TestRemainsOfANewerVersionAreRefused(t *testing.T) {
	header := fileHeader(Version+1, fileName{1, 1}.salt())
	header[0]++
	_, err := remainsOf(t, t.TempDir(), header)
	if _, newer := errors.AsType[*VersionError](err); !newer {
		t.Fatal(err)
	}
}

func TestACommitThatCannotBeAppliedIsDamage(t *testing.T) {
	cluster := t.TempDir()
	dir := filepath.Join(cluster, "journal")
	must(t, create(t, dir, 1, "s", "a").Close())
	err := Read(dir, func([]byte) error { return nil }, func([]byte) error { panic("no such job") })
	if err == nil || !strings.Contains(err.Error(), "`sortie repair --dir "+cluster+"`") {
		t.Fatal(err)
	}
}
