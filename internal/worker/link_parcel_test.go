package worker

import (
	"io"
	"testing"
	"time"
)

func TestALargeParcelHasTimeForItsSync(t *testing.T) {
	var timeout time.Duration
	parcel := watchedWriter{Writer: io.Discard, resetTimeout: func(d time.Duration) bool { timeout = d; return true }}
	frame := make([]byte, 1<<20)
	for range 4096 {
		if _, err := parcel.Write(frame); err != nil {
			t.Fatal(err)
		}
	}
	if timeout < time.Minute {
		t.Errorf("4 GiB must be synced within %s", timeout)
	}
}
