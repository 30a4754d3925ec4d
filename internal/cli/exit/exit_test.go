package exit

import (
	"context"
	"os"
	"syscall"
	"testing"
)

func TestASignalEndsTheContextAndGivesTheShellsCode(t *testing.T) {
	ctx, _ := UntilSignal(t.Context())
	if err := syscall.Kill(os.Getpid(), syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	<-ctx.Done()
	if cause, ok := Interruption(ctx); !ok || cause.Code() != 143 {
		t.Errorf("the cause is %v", context.Cause(ctx))
	}
}
