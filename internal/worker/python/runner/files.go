package runner

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

// The first byte of each message to a runner that waits for a file, or that keeps a value.
const giveFile, refuseFile, discardKept = "F", "E", "D"

// tell writes a message in one piece. If the runner has died, its exit is noticed elsewhere.
func (r *Runner) tell(message string) {
	const pipeBuffer = 4096
	_, _ = r.files.WriteString(message[:min(len(message), pipeBuffer)])
}

// GiveFile answers a result that wants a file. Any goroutine may call it, even after [Runner.Close].
func (r *Runner) GiveFile(path string) { r.tell(giveFile + path) }

// RefuseFile is the other answer, which makes the call raise an error.
func (r *Runner) RefuseFile(why error) { r.tell(refuseFile + why.Error()) }

// DiscardKept frees the value that an idle runner has kept.
func (r *Runner) DiscardKept() { r.tell(discardKept) }

// WriteKept makes an idle runner write the value that it has kept into a file, and waits until it has.
func (r *Runner) WriteKept(path string, timeout time.Duration) error {
	const exitCheck = 100 // milliseconds; a child of the runner may keep its pipe open
	r.GiveFile(path)
	for deadline := time.Now().Add(timeout); time.Now().Before(deadline); {
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(r.Results), Events: unix.POLLIN}}, exitCheck)
		results, closed := r.Collect()
		switch {
		case len(results) > 0 && results[0].InGivenFile:
			return nil
		case len(results) > 0:
			return errors.New(results[0].Summary)
		case closed || r.Process.Exit() != nil:
			r.Process.Kill()
			return errors.New("the Python process that had it has died")
		}
	}
	r.Process.Kill() // a late answer would be taken for that of its next call
	return fmt.Errorf("the Python process that had it has not written it within %s", timeout)
}
