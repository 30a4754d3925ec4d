package report

import (
	"context"
	"slices"
	"strings"
	"testing"
)

func TestOnlyFinishedChecksWithAVerdictAreRecorded(t *testing.T) {
	var told []string
	r := Recorder{Found: func(f Finding) { told = append(told, f.Check) }}
	ctx, interrupt := context.WithCancel(t.Context())
	r.Check(ctx, "first", func(context.Context) Finding { return Pass("fine") })
	r.Check(ctx, "does not apply", func(context.Context) Finding { return Finding{} })
	r.Check(ctx, "workers", func(context.Context) Finding { return Fail("it hangs").Under("setup") })
	r.Check(ctx, "interrupted", func(context.Context) Finding {
		interrupt()
		return Fail("canceled")
	})
	if !slices.Equal(told, []string{"first", "setup"}) || len(r.Findings()) != 2 {
		t.Errorf("told %q, and kept %+v", told, r.Findings())
	}
}

func TestHostsWithTheSameStatementShareALine(t *testing.T) {
	var sizes ByHost
	for host := range strings.FieldsSeq("f e d c b a a") {
		sizes.Add(host, "%d cores", 8)
	}
	sizes.Add("g", "%d cores", 4)
	if got := sizes.String(); got != "a, b, c, d and 2 more: 8 cores; g: 4 cores" {
		t.Errorf("got %q", got)
	}
}

func TestAQuoteDropsFramesAndRepeats(t *testing.T) {
	got := Quote("-----\nno route\n\nno route\naborting\n")
	if !slices.Equal(got, []string{"| no route", "| aborting"}) {
		t.Errorf("got %q", got)
	}
}
