package stdin

import (
	"testing"

	"golang.org/x/sys/unix"
)

func TestAWithheldInputFailsOnlyATaskThatReads(t *testing.T) {
	for _, reads := range []bool{false, true} {
		feed, err := OpenPipe(nil, 1, true, func(error) {})
		if err != nil {
			t.Fatal(err)
		}
		if reads {
			_, _ = unix.Read(int(feed.Fd()), make([]byte, 1))
		}
		if _, fault := feed.Close(); (fault != nil) != reads {
			t.Errorf("reads %t: the fault is %v", reads, fault)
		}
	}
}
