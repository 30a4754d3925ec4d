package mpi

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/sortie-hpc/sortie/internal/cli/doctor/report"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/launcher"
)

// diagnosis judges the runs of one program, and looks for a fix if they fail.
type diagnosis struct {
	program  *program
	trials   trials
	builder  *builder
	recorder *report.Recorder
	pool     *site.Pool
	network  network

	// standIn is a probe that uses the same MPI as the user's command, and measures in its place. It may be nil.
	standIn *program
	// oneNodeSpeed was measured before the fix that is now being looked for.
	oneNodeSpeed report.Speed
}

// check reports whether the program works. If it works only with a fix, later trials keep that fix.
func (d *diagnosis) check(ctx context.Context, needs task.Needs) (_ report.Finding, works bool) {
	p, across := d.program, needs.Nodes > 1
	if p.own && p.longestRun == 0 {
		d.recorder.Note("running %s with %s, for at most %s",
			p.name, task.Plural(needs.Ranks, "rank"), report.Duration(d.trials.ownLimit))
	}
	o := d.trials.run(ctx, p, needs, setting{})
	if o.kind == passed && p.own && !across {
		return d.confirmOneJob(ctx, &o)
	} else if o.kind == passed {
		return d.passing(&o), true
	}
	finding := report.Fail("%s", o.words).With(o.output(p)...)
	if across && o.last.Hosts != nil {
		finding.Summary = "on " + report.List(o.last.Hosts) + " it " + o.words
	}
	switch {
	case o.kind == inconclusive:
		return finding.Advise("check that the nodes see the program, and that the walltime leaves a few minutes"), false
	case o.last.Reason == launcher.UnjoinedReason, o.last.Reason == launcher.NoLauncherReason:
		cause, advice, _ := strings.Cut(o.last.Reason, "; ")
		return report.Fail("%s", cause).Advise(advice), false
	case (o.kind == alone || o.kind == unlaunched || o.kind == failed) && d.pool.MPIArgs != "" && !across:
		return finding.Advise("try it without the pool's mpi_args"), false
	case strings.Contains(o.words, "--mpi openmpi"):
		return finding.Advise("set the pool's mpi key to openmpi, " +
			"or leave it out where the program is not behind a wrapper"), false
	case o.kind == alone || o.kind == unlaunched && (!across || d.network.dead == nil):
		return finding.Advise(launchAdvice(d.pool, o.last.Stderr)), false
	case o.kind == tooLong:
		return finding.Advise("give it a smaller case, or more time with --time"), false
	}
	if p.own {
		probe := d.tryStandIn(ctx)
		if !across && probe.kind == passed {
			finding = finding.With(
				"The built-in probe passes with the same MPI, so the fault may well be the program's own.")
		}
		if !across && o.kind == failed && (probe.kind == passed || probe.kind == unfinished) {
			return finding.Advise("correct what it names"), false
		}
	}
	d.recorder.Note("%s %s; looking for a setting that fixes it", p.name, o.words)
	return d.findFix(ctx, needs, finding)
}

// confirmOneJob follows a run of the user's command that has passed. The run would also have passed if each rank
// had run alone, and only a probe of the same MPI can say how many ranks it sees.
func (d *diagnosis) confirmOneJob(ctx context.Context, o *outcome) (_ report.Finding, works bool) {
	probe := d.tryStandIn(ctx)
	switch probe.kind {
	case alone:
		return report.Fail("ran as separate one-rank jobs: a probe of its MPI %s", probe.words).
			Advise(launchAdvice(d.pool, "")), false
	case passed:
		return d.passing(o), true
	default:
		return d.passing(o).
			With("No probe of its MPI could be run, so check in its own output that it had all its ranks."), true
	}
}

// tryStandIn finds a probe for the MPI of the user's command, and runs it on one node.
// If there is no such probe, the outcome is unfinished.
func (d *diagnosis) tryStandIn(ctx context.Context) outcome {
	if d.standIn == nil {
		d.program.library = d.builder.identify(ctx, d.program.runs[0])
		d.standIn = d.builder.buildFor(ctx, d.program.library)
	}
	if d.standIn == nil {
		return outcome{}
	}
	o := d.measure(ctx, 1)
	d.oneNodeSpeed = o.speed
	d.program.learn(progress{version: d.standIn.library.version, device: d.standIn.library.device}, 0)
	return o
}

// measure runs two ranks of the program, or of its stand-in, on a given count of nodes.
func (d *diagnosis) measure(ctx context.Context, nodes int) outcome {
	return d.trials.run(ctx, cmp.Or(d.standIn, d.program), task.Needs{Ranks: 2, Nodes: nodes}, setting{})
}

func (d *diagnosis) passing(o *outcome) report.Finding {
	finding := report.Pass("ran to its end in %.1fs", o.last.Took.Seconds())
	finding.Speed = o.speed
	if o.speed.Known() {
		finding.Summary = "every exchange passes; " + o.speed.String()
	}
	if d.trials.fix.env != nil {
		finding.Summary += ", with the settings above"
	}
	if o.threadless {
		finding = finding.With("This MPI does not let threads call it at once, so that was not tried.")
	}
	if o.finalizeHangs {
		finding.Summary += "; but MPI_Finalize does not return"
		return finding.As(report.Warning).
			Advise("use a newer MPI (MPICH 4.0 does this over TCP); until then give tasks --time or --silence")
	}
	return finding
}

// findFix looks for a setting that makes the program work, and adds what it learns to the finding of the failure.
func (d *diagnosis) findFix(
	ctx context.Context, needs task.Needs, finding report.Finding,
) (_ report.Finding, works bool) {
	p, across := d.program, needs.Nodes > 1
	// The first trial changes nothing. Without it, any setting that was tried after a passing hiccup would look
	// like a fix.
	settings := append([]setting{{}}, fixes(p.library, d.network, across)...)
	winner, outcomes := d.trials.search(ctx, p, needs, settings)
	if winner == 0 {
		again := d.passing(&outcomes[0]).As(report.Warning).With(finding.Details...)
		again.Summary = finding.Summary + ", but then passed twice with no change"
		return again.Advise("the machine may only have been busy; " +
			"run the doctor again, and tell the site's staff if it recurs"), true
	}
	if across && d.network.dead != nil {
		dead := strings.Join(d.network.dead, ", ")
		finding = finding.With("The likely cause is that the nodes do not reach each other on " + dead + ".")
	}
	finding = withTrials(finding, settings, outcomes, winner)
	if winner < 0 && p.own && !across {
		return finding.Advise("if it only needs longer, give it --time; " +
			"`sortie doctor` with no command shows whether MPI itself works"), false
	} else if winner < 0 {
		return finding.Advise("no known setting fixes it; send this report to the site's staff"), false
	}
	fix := settings[winner]
	d.trials.fix = d.trials.fix.and(fix)
	finding.Speed = outcomes[winner].speed
	if d.standIn != nil {
		finding.Speed = d.measure(ctx, min(needs.Nodes, 2)).speed
	}
	effect := "With " + fix.String() + " it passes. That gives up " + strings.Join(fix.costs, "; ") + "."
	return finding.With(effect, d.describeCost(ctx, finding.Speed, across)).Advise("set " + fix.String()), true
}

// describeCost compares the speed with a fix to the other speeds that are known. The failing default has no speed.
func (d *diagnosis) describeCost(ctx context.Context, speed report.Speed, across bool) string {
	switch {
	case d.program.own && d.standIn == nil:
		return "Its cost was not measured, as tasks find no mpicc or mpi4py of the same MPI."
	case !speed.Known():
		return "Its cost was not measured, as the built-in probe does not pass with it."
	case !across:
		return fmt.Sprintf("With it, one node gives %s.", speed)
	case !d.oneNodeSpeed.Known():
		return fmt.Sprintf("With it, two nodes give %s.", speed)
	}
	near := d.measure(ctx, 1)
	if near.kind != passed {
		return fmt.Sprintf("With it, two nodes give %s. But on one node the probe then %s.", speed, near.words)
	}
	return fmt.Sprintf("With it, two nodes give %s. One node gives %s with it, and %s without.",
		speed, near.speed, d.oneNodeSpeed)
}

// withTrials adds the outcome of each setting to a finding. A long list of failures is only counted in the text.
func withTrials(f report.Finding, settings []setting, outcomes []outcome, winner int) report.Finding {
	var failures, passes []string
	for i, o := range outcomes {
		if settings[i].env == nil || o.kind == unfinished {
			continue
		}
		f.Trials = append(f.Trials, report.Trial{
			Env: settings[i].variables(), Passed: o.kind == passed, Outcome: o.words, Speed: o.speed,
		})
		if o.kind != passed {
			gist, _, _ := strings.Cut(o.words, ": ")
			failures = append(failures, fmt.Sprintf("With %s it %s.", settings[i], gist))
		} else if i != winner && o.speed.Known() {
			passes = append(passes,
				fmt.Sprintf("With %s it passes too, at %s while other trials ran.", settings[i], o.speed))
		}
	}
	if len(failures) > report.MaxListed {
		failures = []string{fmt.Sprintf("%d settings did not help; --json lists them.", len(failures))}
	}
	return f.With(failures...).With(passes...)
}
