package task

import (
	"slices"
	"testing"

	"github.com/sortie-hpc/sortie/internal/transport/codec"
)

func TestAStepOfFormatOneKeepsWhatItCreates(t *testing.T) {
	for _, saved := range []any{"out", []string{"out"}} {
		var step Step
		err := codec.Decode(codec.Encode(map[string]any{"creates": saved, "retries": 2}), &step)
		if err != nil || !slices.Equal(step.Creates, Paths{"out"}) || step.Retries != 2 {
			t.Errorf("%q gives %+v, %v", saved, step, err)
		}
	}
}
