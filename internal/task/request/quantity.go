package request

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/system/lazy"
	"github.com/sortie-hpc/sortie/internal/task"
)

const decimal = `(\d+\.?\d*|\.\d+)`

var (
	bareNumber = lazy.Regexp(`^` + decimal + `$`)
	byteSize   = lazy.Regexp(`^` + decimal + ` *(?:([kmgtp])i?b?|b)$`)
	clockTime  = lazy.Regexp(`^(?:(\d+)-)?(\d+)(?::([0-5]?\d))?(?::([0-5]?\d))?$`)
	timePart   = lazy.Regexp(`^` + decimal + ` *([a-z]+) *`)
)

// ParseCount reads a number of cores, ranks or nodes, which is at least 1.
func ParseCount(text string) (int, error) { return between(1, task.MaxCount)(text) }

func between(least, most int) func(string) (int, error) {
	return func(text string) (int, error) {
		// Data frames write a column of whole numbers as 4.0.
		number, err := strconv.Atoi(strings.TrimSuffix(strings.TrimSpace(text), ".0"))
		switch {
		case errors.Is(err, strconv.ErrSyntax):
			return 0, fmt.Errorf("%q is not a whole number", text)
		case err != nil || number < least || number > most:
			return 0, fmt.Errorf("%s is out of range; give a number from %d to %d",
				strings.TrimSpace(text), least, most)
		}
		return number, nil
	}
}

func parseBool(text string) (bool, error) {
	switch normalize(text) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	default:
		return false, fmt.Errorf("%q is neither true nor false", text)
	}
}

// ParseBytes reads a positive size with its unit. As in Slurm, 4G, 4g, 4GB and 4GiB are all 4 × 2³⁰ bytes.
func ParseBytes(text string) (int64, error) {
	normal := normalize(text)
	match := byteSize().FindStringSubmatch(normal)
	switch {
	case bareNumber().MatchString(normal):
		return 0, fmt.Errorf("%s has no unit; write %[1]sM or %[1]sG", normal)
	case match == nil:
		return 0, fmt.Errorf("%q is not a size; write a number and a unit, as in 512M or 1.5G", text)
	}
	size := toFloat(match[1])
	if match[2] != "" {
		size = math.Ldexp(size, 10*(1+strings.Index("kmgtp", match[2])))
	}
	if size < 1 || size > 1<<60 {
		return 0, fmt.Errorf("%s is out of range; give a size from 1B to 1024P", text)
	}
	return int64(math.Ceil(size)), nil
}

// ParseGPUs reads a whole number of GPUs, which may be 0, or a share of one.
func ParseGPUs(text string) (task.MilliGPUs, error) {
	if !bareNumber().MatchString(normalize(text)) {
		return 0, fmt.Errorf("%q is not a number of GPUs; write a whole number, or a share such as 0.25", text)
	}
	count := toFloat(normalize(text))
	// Rounding down lets three shares of 0.3333 fit on one device. Adding 1e-6 makes up for binary rounding.
	shares := math.Floor(count*float64(task.WholeGPU) + 1e-6)
	switch {
	case count > task.MaxCount:
		return 0, fmt.Errorf("%s is out of range; give at most %d", text, task.MaxCount)
	case count > 1 && count != math.Trunc(count):
		return 0, fmt.Errorf("%s is neither a share of one GPU nor a whole number; write %.0f", text, math.Ceil(count))
	case count > 0 && shares == 0:
		return 0, fmt.Errorf("%s is too small a share; the least is 0.001", text)
	}
	return task.MilliGPUs(shares), nil
}

const day = 24 * time.Hour

var timeUnits = map[string]time.Duration{
	"ms": time.Millisecond,
	"s":  time.Second, "sec": time.Second, "secs": time.Second, "second": time.Second, "seconds": time.Second,
	"m": time.Minute, "min": time.Minute, "mins": time.Minute, "minute": time.Minute, "minutes": time.Minute,
	"h": time.Hour, "hr": time.Hour, "hrs": time.Hour, "hour": time.Hour, "hours": time.Hour,
	"d": day, "day": day, "days": day,
}

// ParseDuration reads a positive time: 90s, 10m, 1h30m, 2d, HH:MM:SS or D-HH:MM:SS.
// It refuses 30 and 1:30, which Slurm and other tools read differently.
func ParseDuration(text string) (time.Duration, error) {
	normal := normalize(text)
	clock := clockTime().FindStringSubmatch(normal)
	var total float64
	switch {
	case bareNumber().MatchString(normal):
		return 0, fmt.Errorf("%s has no unit; write %[1]ss, %[1]sm or %[1]sh", normal)
	case clock != nil && clock[1] == "" && clock[4] == "":
		return 0, fmt.Errorf("%s could be hours or minutes; write %[2]sh%[3]sm or %[2]sm%[3]ss",
			normal, clock[2], clock[3])
	case clock != nil:
		for i, unit := range []time.Duration{day, time.Hour, time.Minute, time.Second} {
			total += toFloat(clock[i+1]) * float64(unit)
		}
	default:
		for rest := normal; ; {
			part := timePart().FindStringSubmatch(rest)
			if part == nil || timeUnits[part[2]] == 0 {
				return 0, fmt.Errorf("%q is not a time; write it as 90s, 10m, 1h30m, 2d, HH:MM:SS or D-HH:MM:SS", text)
			}
			total += toFloat(part[1]) * float64(timeUnits[part[2]])
			rest = rest[len(part[0]):]
			if rest == "" {
				break
			}
		}
	}
	if total < float64(time.Millisecond) || total > float64(task.MaxTime) {
		return 0, fmt.Errorf("%s is out of range; give a time from 1ms to %dd", text, task.MaxTime/day)
	}
	return time.Duration(math.Round(total)), nil
}

func normalize(text string) string { return strings.ToLower(strings.TrimSpace(text)) }

// toFloat converts digits that a pattern has matched. No digits give 0, and too many give infinity.
func toFloat(digits string) float64 {
	number, _ := strconv.ParseFloat(digits, 64)
	return number
}
