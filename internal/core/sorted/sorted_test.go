package sorted

import (
	"slices"
	"testing"
)

func TestValuesComeInTheOrderOfTheirKeys(t *testing.T) {
	m := map[int]string{3: "a", 1: "c", 2: "b"}
	if all := Values(m); !slices.Equal(all, []string{"c", "b", "a"}) {
		t.Errorf("all the values are %v", all)
	}
	if some := Where(m, func(v string) bool { return v != "b" }); !slices.Equal(some, []string{"c", "a"}) {
		t.Errorf("the chosen values are %v", some)
	}
}
