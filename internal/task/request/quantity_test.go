package request

import (
	"strings"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/task"
)

func checkParser[T comparable](t *testing.T, parse func(string) (T, error), good map[string]T, bad map[string]string) {
	t.Helper()
	for text, want := range good {
		if got, err := parse(text); err != nil || got != want {
			t.Errorf("%q gave %v, %v; want %v", text, got, err, want)
		}
	}
	for text, want := range bad {
		_, err := parse(text)
		wantError(t, err, want)
	}
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if want == "" && err != nil || want != "" && (err == nil || !strings.Contains(err.Error(), want)) {
		t.Errorf("got the error %v, want %q", err, want)
	}
}

func TestParseCount(t *testing.T) {
	checkParser(t, ParseCount,
		map[string]int{"1": 1, " 08 ": 8, "4.0": 4},
		map[string]string{"0": "from 1 to", "-1": "from 1 to", "1.5": "not a whole", "": "not a whole",
			"99999999999999999999": "from 1 to"})
}

func TestParseBytes(t *testing.T) {
	checkParser(t, ParseBytes,
		map[string]int64{"4G": 4 << 30, "4g": 4 << 30, "4GB": 4 << 30, "4GiB": 4 << 30, "4 Gi": 4 << 30,
			"1.5k": 1536, "100B": 100, "2T": 2 << 40},
		map[string]string{"4096": "write 4096M or 4096G", "0G": "out of range", "9999P": "out of range",
			"-1G": "not a size", "1,5G": "not a size"})
}

func TestParseGPUs(t *testing.T) {
	checkParser(t, ParseGPUs,
		map[string]task.MilliGPUs{"0": 0, ".5": 500, "0.29": 290, "0.6667": 666, "1": 1000, "4.0": 4000},
		map[string]string{"1.5": "write 2", "0.0001": "too small", "NaN": "not a number", "a100:2": "not a number",
			"9999999": "out of range"})
}

func TestParseDuration(t *testing.T) {
	checkParser(t, ParseDuration,
		map[string]time.Duration{
			"90s": 90 * time.Second, "1h30m": 90 * time.Minute, "1.5h": 90 * time.Minute, "10 min": 10 * time.Minute,
			"2d":    2 * day,
			"250ms": 250 * time.Millisecond, "01:30:00": 90 * time.Minute, "48:00:01": 2*day + time.Second,
			"1-02:03:04": 26*time.Hour + 3*time.Minute + 4*time.Second, "1-12": 36 * time.Hour,
		},
		map[string]string{
			"30": "write 30s, 30m or 30h", "1:30": "write 1h30m or 1m30s", "0s": "out of range",
			"99999999999d": "out of range",
			"1h30":         "not a time", "-1h": "not a time", "00:61:00": "not a time", "": "not a time",
		})
}
