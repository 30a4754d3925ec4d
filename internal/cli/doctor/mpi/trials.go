package mpi

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sortie-hpc/sortie/internal/cli/doctor/report"
	"github.com/sortie-hpc/sortie/internal/cli/doctor/tasks"
	"github.com/sortie-hpc/sortie/internal/system/environ"
	"github.com/sortie-hpc/sortie/internal/task"
)

// maxAtOnce limits the trials that run at the same time, because each is a launch, and hung ranks spin.
const maxAtOnce = 6

// trials runs programs with transport settings.
type trials struct {
	runner interface {
		Run(context.Context, tasks.Task) tasks.Result
	}
	recorder *report.Recorder
	fix      setting       // is part of every trial
	ownLimit time.Duration // for a run of the user's command
	cores    int           // of the smallest node
}

// run runs a program with the fix so far and one more setting.
func (t *trials) run(ctx context.Context, p *program, needs task.Needs, more setting) outcome {
	o := outcome{kind: passed, words: "passes"}
	env := environ.Overlay(nil, t.fix.and(more).env...) // each variable once, with its last value
	limit := 2 * tasks.Timeout
	read := func(stdout string) progress { return readProgress(stdout, needs.Ranks) }
	if p.own {
		limit = t.ownLimit
		read = func(string) progress { return progress{} }
	}
	for _, argv := range p.runs {
		o.last = t.runner.Run(ctx, tasks.Task{
			Argv: argv, Env: env, Needs: needs, Launcher: task.Auto, Limit: limit,
			SilenceLimit: func(stdout string) time.Duration { return p.silenceLimit(read(stdout).stage) },
		})
		printed := read(o.last.Stdout)
		p.learn(printed, 0)
		o.judge(printed, needs.Ranks)
		if o.kind != passed {
			break
		}
		if o.last.Passed() {
			p.learn(printed, o.last.Took)
		}
	}
	return o
}

// search returns the index of the first setting that passes twice, or -1. The second run is alone, so that its
// speed is not disturbed. Search also returns the outcome of each setting that was tried to its end.
func (t *trials) search(ctx context.Context, p *program, needs task.Needs, settings []setting) (int, []outcome) {
	outcomes := make([]outcome, len(settings))
	for from := 0; ctx.Err() == nil; {
		t.race(ctx, p, needs, settings[from:], outcomes[from:])
		first := slices.IndexFunc(outcomes, func(o outcome) bool { return o.kind == passed })
		if first < 0 {
			break
		}
		outcomes[first] = t.run(ctx, p, needs, settings[first])
		if outcomes[first].kind == passed {
			return first, outcomes
		}
		outcomes[first].words = "passed once, but then " + outcomes[first].words
		from = first + 1
	}
	return -1, outcomes
}

// race tries settings in order, as many at once as there are cores for. When a setting passes, the later
// settings are given up.
func (t *trials) race(ctx context.Context, p *program, needs task.Needs, settings []setting, outcomes []outcome) {
	perNode := (needs.Ranks + needs.Nodes - 1) / needs.Nodes
	room := make(chan struct{}, min(max(t.cores/perNode, 1), maxAtOnce))
	var running sync.WaitGroup
	defer running.Wait()
	for i, each := range settings {
		select {
		case room <- struct{}{}:
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			return
		}
		// Each trial's context is derived from that of the trial before, so one cancel reaches all later trials.
		own := ctx
		later, giveUpLater := context.WithCancel(own)
		ctx = later
		t.recorder.Note("trying %s", cmp.Or(each.String(), "it again as it is"))
		running.Go(func() {
			defer func() { <-room }()
			o := t.run(own, p, needs, each)
			if own.Err() == nil {
				outcomes[i] = o
			}
			if o.kind == passed || o.kind == inconclusive {
				giveUpLater()
			}
		})
	}
}
