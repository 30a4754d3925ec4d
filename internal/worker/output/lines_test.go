package output

import (
	"strings"
	"testing"
)

func TestLineBufferHoldsBackAnUnfinishedLine(t *testing.T) {
	endless := strings.Repeat("x", longestLine)
	var buffer LineBuffer
	for _, step := range []struct{ data, want string }{
		{"a", ""}, {"b\nc\nd", "ab\nc\n"}, {"", ""}, {" 10%\r20", "d 10%\r"}, {endless, "20" + endless}, {"\n", "\n"},
	} {
		if got := string(buffer.Complete([]byte(step.data))); got != step.want {
			t.Errorf("%.20q gave %.20q, want %.20q", step.data, got, step.want)
		}
	}
}
