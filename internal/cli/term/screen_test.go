package term

import (
	"slices"
	"testing"
)

func TestAFrameFitsItsScreen(t *testing.T) {
	f := Frame{
		Head:  []string{"head"},
		Table: []string{"JOB", "1 計算計算計算計算", "2", "3", "4", "5"},
		Notes: []string{"it waits for a block"},
	}
	want := []string{"head", "JOB", "1 計算計算計", "2", "… and 3 more", "it waits for", "  a block"}
	if got := f.fit(13, 7); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	for rows := 4; rows < 12; rows++ {
		if got := f.fit(9, rows); len(got) > rows {
			t.Errorf("%d rows hold %q", rows, got)
		}
	}
}
