package disk

import (
	"runtime"
	"testing"
	"time"
)

func TestAGuardStartsNothingWhileEarlierWorkHangs(t *testing.T) {
	var guard Guard
	hang := make(chan struct{})
	if guard.Try(time.Millisecond, func() { <-hang }) {
		t.Fatal("work that hangs was said to have finished")
	}
	if guard.Try(time.Minute, func() { t.Error("more work began") }) {
		t.Fatal("work that never began was said to have finished")
	}
	close(hang)
	for deadline := time.Now().Add(time.Minute); !guard.Try(time.Minute, func() {}); runtime.Gosched() {
		if time.Now().After(deadline) {
			t.Fatal("the guard never recovered")
		}
	}
}
