package task

import (
	"slices"
	"testing"
)

func TestLinesArePackedIntoFewStrides(t *testing.T) {
	lines := []int{2, 3, 4, 5, 8, 10, 12, 14, 15}
	packed := RangeOf(lines)
	if want := (Range{{2, 1, 4}, {8, 2, 4}, {15, 1, 1}}); !slices.Equal(packed, want) {
		t.Fatalf("got %v", packed)
	}
	index := packed.Index()
	for position, line := range lines {
		if got := index.At(position); got != int64(line) {
			t.Errorf("item %d is on line %d, not %d", position, got, line)
		}
	}
}

// A search from the start would take 10¹² steps here, and so never end.
func TestAMillionSingleNumbersAreAllFound(t *testing.T) {
	const count = 1_000_000
	batch := Batch{Range: make(Range, count)}
	for i := range count {
		batch.Range[i] = Stride{First: int64(3 * (count - i)), Step: 1, Count: 1}
	}
	items := batch.Items(&Step{Source: Array})
	for position := range count {
		number := items.At(position).Index
		if found, _ := items.Numbers.Position(number); found != position || number != batch.Range[position].First {
			t.Fatalf("position %d has %d, which is found at %d", position, number, found)
		}
	}
}
