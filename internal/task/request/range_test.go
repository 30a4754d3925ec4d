package request

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestRangeAgreesWithListingIt(t *testing.T) {
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 0))
		var parts []string
		var want []int64
		for range 1 + random.IntN(3) {
			first, span, step := random.Int64N(40), random.Int64N(40), 1+random.Int64N(9)
			parts = append(parts, fmt.Sprintf("%d-%d:%d", first, first+span, step))
			for number := first; number <= first+span; number += step {
				want = append(want, number)
			}
		}
		repeats := len(slices.Compact(slices.Sorted(slices.Values(want)))) < len(want)
		numbers, err := ParseRange(strings.Join(parts, ","))
		var got []int64
		index := numbers.Index()
		for position := range numbers.Len() {
			got = append(got, index.At(position))
		}
		for number := range int64(90) {
			position, found := index.Position(number)
			if found != slices.Contains(got, number) || found && got[position] != number {
				t.Fatalf("seed %d: %d is at %d, %v, in %v", seed, number, position, found, parts)
			}
		}
		if repeats != (err != nil) || !repeats && !slices.Equal(got, want) {
			t.Fatalf("seed %d: %v gave %v, %v; want %v", seed, parts, got, err, want)
		}
	}
}

func TestRangeLengths(t *testing.T) {
	length := func(text string) (int, error) {
		numbers, err := ParseRange(text)
		return numbers.Len(), err
	}
	checkParser(t, length,
		map[string]int{"7": 1, "1, 5,9": 3, "1-100": 100, "0-99999998:2,1-99999999:2": 100_000_000},
		map[string]string{
			"": "not a range", "1..5": "not a range", "-5": "not a range", "1,": "not a range", "10-1": "write 1-10",
			"1-9:0":  "increment of 0",
			"1-10,5": "5 is in the range twice", "0-100000000": "over the limit", "1-99999999999999999999": "too large",
			"1-100%5": "give 5 as max-running",
		})
}
