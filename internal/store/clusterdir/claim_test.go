package clusterdir

import (
	"errors"
	"io"
	"os"
	"testing"

	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

func claim(t *testing.T, dir Dir) *Claim {
	t.Helper()
	c, err := dir.Claim(t.Context(), wire.Reach{}, wire.Access{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Listener.Close() })
	return c
}

func TestALiveOwnerKeepsTheDirectory(t *testing.T) {
	dir := Dir(t.TempDir())
	first := claim(t, dir)
	_, err := dir.Claim(t.Context(), wire.Reach{}, wire.Access{})
	if _, owned := errors.AsType[*OwnedError](err); !owned {
		t.Errorf("a second claim gave %v", err)
	}
	if err := first.Check(); err != nil {
		t.Errorf("the first claim was disturbed: %v", err)
	}
}

func TestTheNextOwnerKeepsTheKeyAndSupersedesTheLast(t *testing.T) {
	dir := Dir(t.TempDir())
	first := claim(t, dir)
	first.Release(nil, true)
	second := claim(t, dir)
	if second.Access.Epoch != first.Access.Epoch+1 || second.Access.Key != first.Access.Key {
		t.Errorf("epoch %d was followed by %d, or the key changed", first.Access.Epoch, second.Access.Epoch)
	}
	for _, err := range []error{first.Check(), first.Renew(), first.Restore()} {
		if !errors.Is(err, ErrSuperseded) {
			t.Errorf("the earlier owner got %v", err)
		}
	}
}

func TestAPurgedClaimIsRestoredButADeletedDirectoryIsNot(t *testing.T) {
	dir := Dir(t.TempDir())
	c := claim(t, dir)
	_ = os.RemoveAll(dir.epochs())
	if err := c.Check(); !errors.Is(err, ErrClaimMissing) {
		t.Fatalf("a purged claim gave %v", err)
	}
	if err := errors.Join(c.Restore(), c.Check()); err != nil {
		t.Fatal(err)
	}
	_ = os.RemoveAll(string(dir))
	if err := c.Restore(); !errors.Is(err, ErrOrphaned) {
		t.Errorf("a deleted directory gave %v", err)
	}
}

func TestAPurgedAccessFileIsWrittenByTheSecondRenewal(t *testing.T) {
	dir := Dir(t.TempDir())
	c := claim(t, dir)
	_ = os.Remove(dir.AccessFile())
	for _, want := range []bool{false, true} {
		if err := c.Renew(); err != nil {
			t.Fatal(err)
		}
		if _, err := dir.Access(); (err == nil) != want {
			t.Errorf("reading the access file gave %v", err)
		}
	}
}

func TestAServersFailureIsKeptForTheNextCommand(t *testing.T) {
	dir := Dir(t.TempDir())
	claim(t, dir).Release(errors.New("the disk broke"), false)
	if got := dir.LastFailure(); got != "the disk broke" {
		t.Errorf("got %q", got)
	}
}

func TestResultsAreSavedWholeOrNotAtAll(t *testing.T) {
	dir := Dir(t.TempDir())
	save := func(name string, failure error) error {
		return dir.SaveResults(name, func(to io.Writer) error {
			_, _ = io.WriteString(to, name)
			return failure
		})
	}
	if save("half", io.ErrShortWrite) == nil || save("whole", nil) != nil {
		t.Fatal("the first save should fail, and the second should not")
	}
	paths := dir.SavedResults()
	if len(paths) != 1 {
		t.Fatalf("saved %v", paths)
	}
	if text, _ := os.ReadFile(paths[0]); string(text) != "whole" {
		t.Errorf("saved %q", text)
	}
}
