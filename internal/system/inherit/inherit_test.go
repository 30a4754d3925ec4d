package inherit

import (
	"testing"

	"github.com/sortie-hpc/sortie/internal/task"
)

func TestEqualSettingsCostNoChange(t *testing.T) {
	for _, wanted := range []*task.Settings{nil, Own()} {
		if change := Resolve(wanted, nil).Change; change != nil {
			t.Errorf("%+v needs the change %+v", wanted, change)
		}
	}
}

func TestOnlyALimitThatTheUserLoweredReachesAnotherHost(t *testing.T) {
	submitted := Own()
	find(submitted, "cpu").Soft = 60
	here := find(&own, "cpu").Soft
	onAnotherHost := func(s task.Settings) uint64 {
		s.Host = "login"
		return find(&Resolve(&s, nil).settings, "cpu").Soft
	}
	if got := onAnotherHost(*submitted); got != here {
		t.Errorf("a login node's limit made it %d", got)
	}
	if err := Admit(submitted); err != nil {
		t.Fatal(err)
	}
	if got := onAnotherHost(*submitted); got != 60 {
		t.Errorf("a limit below the server's left it at %d", got)
	}
}
