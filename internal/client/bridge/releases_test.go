package bridge

import (
	"slices"
	"testing"

	"github.com/sortie-hpc/sortie/internal/task"
)

func TestAFutureGoesWithTheSubmissionOfItsLastReader(t *testing.T) {
	r := newReleases()
	r.add(release{future: 0, neededBy: 2}, release{future: 1, neededBy: 3}, release{blob: "large", neededBy: 2})
	if futures := r.takeFutures(2); !slices.Equal(futures, []task.Ordinal{0}) {
		t.Errorf("got %v", futures)
	}
	r.accept(3)
	if due := r.take(); !slices.Equal(due.Futures, []task.Ordinal{1}) || len(due.Blobs) != 1 {
		t.Errorf("then %+v is due", due)
	}
}
