package wire

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestAServerKeepsToThePinnedPorts(t *testing.T) {
	taken, access := listen(t, 0)
	outside := Reach{Outside: true, Interface: "lo"}
	for text, fault := range map[string]string{
		fmt.Sprint(taken.Port): "no port of", "0": "names no ports", "9-8": "names no ports",
		"1-70000": "names no ports", "http": "names no ports",
	} {
		t.Setenv(PortsVariable, text)
		if _, err := Listen(access.Key, outside, 0); err == nil || !strings.Contains(err.Error(), fault) {
			t.Errorf("%s: got %v", text, err)
		}
		listen(t, 0) // a local run needs no firewall's leave
	}

	t.Setenv(PortsVariable, fmt.Sprint(taken.Port, "-", taken.Port+99))
	l, err := Listen(access.Key, outside, taken.Port-1)
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	if l.Port <= taken.Port || l.Port > taken.Port+99 {
		t.Errorf("it took port %d, beside %d", l.Port, taken.Port)
	}
	if got, _ := (pinning{PortsVariable, "5-7"}).ports(7); !slices.Equal(got, []int{7, 6, 5}) {
		t.Errorf("after a server on port 7, it tries %v", got)
	}
}

func TestWorkerPortsAreCheckedWhereTheyAreSet(t *testing.T) {
	for text, valid := range map[string]bool{"": true, "50100-50199": true, "9-1": false, "many": false} {
		t.Setenv(WorkerPortsVariable, text)
		if got, err := WorkerPorts(); (err == nil) != valid || got != text {
			t.Errorf("%q gave %q, %v", text, got, err)
		}
	}
}
