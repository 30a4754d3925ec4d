package request

import (
	"cmp"
	"fmt"
	"math/big"
	"slices"
	"strconv"
	"strings"

	"github.com/sortie-hpc/sortie/internal/system/lazy"
	"github.com/sortie-hpc/sortie/internal/task"
)

var stridePattern = lazy.Regexp(`^\s*(\d+)(?:\s*-\s*(\d+)(?::(\d+))?)?\s*$`)

// ParseRange reads the numbers of an array, such as 1-100, 0-99:2 or 1,5,9, without listing them.
func ParseRange(text string) (task.Range, error) {
	if numbers, limit, found := strings.Cut(text, "%"); found {
		return nil, fmt.Errorf("%q holds Slurm's limit on running tasks; write %s, and give %s as max-running",
			text, numbers, limit)
	}
	if strings.Count(text, ",") >= task.MaxStrides {
		return nil, fmt.Errorf("an array has at most %s; put the numbers in a file, one to a line",
			task.Plural(task.MaxStrides, "part"))
	}
	var numbers task.Range
	total := 0
	for part := range strings.SplitSeq(text, ",") {
		stride, err := parseStride(part)
		if err != nil {
			return nil, err
		}
		total += stride.Count
		if total > task.MaxTasks {
			return nil, fmt.Errorf("%.80s is over the limit of %s in a job; split it",
				text, task.Plural(task.MaxTasks, "task"))
		}
		numbers = append(numbers, stride)
	}
	if number, found := repeatedNumber(numbers); found {
		return nil, fmt.Errorf("%d is in the range twice; list each number once", number)
	}
	return numbers, nil
}

func parseStride(text string) (task.Stride, error) {
	match := stridePattern().FindStringSubmatch(text)
	if match == nil {
		return task.Stride{},
			fmt.Errorf("%q is not a range; write whole numbers from 0 up, as in 1-100, 0-99:2 or 1,5,9", text)
	}
	var numbers [3]int64
	for i, digits := range []string{match[1], cmp.Or(match[2], match[1]), cmp.Or(match[3], "1")} {
		var err error
		numbers[i], err = strconv.ParseInt(digits, 10, 64)
		if err != nil || numbers[i] > task.MaxIndex {
			return task.Stride{}, fmt.Errorf("%s is too large; an array's numbers go up to %d",
				digits, int64(task.MaxIndex))
		}
	}
	first, last, step := numbers[0], numbers[1], numbers[2]
	switch {
	case last < first:
		return task.Stride{}, fmt.Errorf("%d-%d counts down; write %[2]d-%[1]d", first, last)
	case step == 0:
		return task.Stride{}, fmt.Errorf("%s has an increment of 0; make it 1 or more", text)
	}
	return task.Stride{First: first, Step: step, Count: int((last-first)/step + 1)}, nil
}

// repeatedNumber finds a number that two strides share. Only strides that overlap are compared.
func repeatedNumber(numbers task.Range) (int64, bool) {
	byFirst := func(a, b task.Stride) int { return cmp.Compare(a.First, b.First) }
	sorted := slices.SortedFunc(slices.Values(numbers), byFirst)
	for i, earlier := range sorted {
		for _, later := range sorted[i+1:] {
			if later.First > earlier.Last() {
				break
			}
			if number, found := firstShared(earlier, later); found {
				return number, true
			}
		}
	}
	return 0, false
}

// firstShared solves later.First + n × later.Step ≡ earlier.First (mod earlier.Step) for the least n.
func firstShared(earlier, later task.Stride) (int64, bool) {
	var divisor, steps big.Int
	divisor.GCD(&steps, nil, big.NewInt(later.Step), big.NewInt(earlier.Step))
	gap := earlier.First - later.First
	if gap%divisor.Int64() != 0 {
		return 0, false
	}
	steps.Mul(&steps, big.NewInt(gap/divisor.Int64())).Mod(&steps, big.NewInt(earlier.Step/divisor.Int64()))
	if steps.Int64() >= int64(later.Count) {
		return 0, false
	}
	number := later.First + steps.Int64()*later.Step
	return number, number <= earlier.Last()
}
