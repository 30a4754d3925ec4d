package cluster

import "testing"

func TestALoginNodeIsNotTakenWhole(t *testing.T) {
	for _, c := range []struct {
		has, atLeast int
		shared       bool
		cores        int
		capped       bool
	}{
		{has: 128, cores: 128},
		{has: 128, shared: true, cores: 4, capped: true},
		{has: 4, shared: true, cores: 4},
		{has: 2, shared: true, cores: 2},
		{has: 128, atLeast: 16, shared: true, cores: 16},
		{has: 2, atLeast: 16, cores: 16},
	} {
		if cores, capped := shareOfMachine(c.has, c.atLeast, c.shared); cores != c.cores || capped != c.capped {
			t.Errorf("%+v: got %d cores, capped %v", c, cores, capped)
		}
	}
}
