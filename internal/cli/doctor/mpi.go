package doctor

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/sortie-hpc/sortie/internal/provider/registry"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/launcher"
)

const (
	oneNodeStep = "mpi-one-node"
	acrossStep  = "mpi-across"
)

func (e *Exam) checkMPI(ctx context.Context) {
	if e.Command != nil {
		e.examine(ctx, &subject{name: filepath.Base(e.Command[0]), runs: [][]string{e.Command}, own: true})
		return
	}
	var subjects []*subject
	e.step(ctx, "mpi-probes", func(ctx context.Context) (finding Finding) {
		subjects, finding = e.prepareProbes(ctx)
		return finding
	})
	for _, s := range subjects {
		e.examine(ctx, s)
	}
}

func (e *Exam) prepareProbes(ctx context.Context) (subjects []*subject, _ Finding) {
	const advice = "load an MPI in the pool's setup, name its compiler in MPICC, or give a command of your own after --"
	compilers := e.nodeCompilers()
	if compilers == nil && e.mpi4py == "" {
		return nil, found(Skipped, "tasks find neither mpicc nor mpi4py").next("to try MPI, %s", advice)
	}
	w, fault := e.openWorkshop(ctx)
	if fault != nil {
		return nil, *fault
	}
	var unbuilt Finding
	if compilers != nil {
		if s, r := e.cSubject(ctx, w, compilers[0]); s != nil {
			subjects = append(subjects, s)
		} else {
			unbuilt = r.fault(compilers[0]+" cannot build a program on the nodes").next("%s", advice)
			unbuilt.Verdict = Warning // many sites have compilers on their login nodes alone
		}
	}
	if s := e.pythonSubject(w); s != nil {
		subjects = append(subjects, s)
	}
	var names []string
	for _, s := range subjects {
		names = append(names, s.name)
	}
	if unbuilt.Verdict != "" {
		return subjects, unbuilt
	}
	return subjects, found(OK, "%s", strings.Join(names, "; "))
}

// examine tries a subject on one node, and if that works or can be cured, across all.
func (e *Exam) examine(ctx context.Context, s *subject) {
	v := visit{Exam: e, subject: s, oneNode: task.Needs{CPUs: 1, Ranks: cmp.Or(e.Ranks, 2), Nodes: 1}}
	if !s.own {
		v.gauge = s
	}
	works := true
	e.step(ctx, oneNodeStep, func(ctx context.Context) (finding Finding) {
		if e.mostCores() < v.oneNode.Ranks {
			return v.about(found(Skipped, "no node has %s", task.Plural(v.oneNode.Ranks, "core")))
		}
		finding, works = v.check(ctx, v.oneNode)
		v.nearSpeed = finding.Speed
		return v.about(finding)
	})
	e.step(ctx, acrossStep, func(ctx context.Context) Finding {
		across := e.everyNode()
		if s.own { // it may work with only its own count of ranks
			across.Ranks = v.oneNode.Ranks
			across.Nodes = min(across.Nodes, across.Ranks)
		}
		switch {
		case e.pool != nil && registry.Find(e.pool.Provider).Doctor.WhyOneNode != "":
			return v.about(found(Skipped, "%s", registry.Find(e.pool.Provider).Doctor.WhyOneNode))
		case len(e.workers) < 2:
			return v.about(found(Skipped, "there is only one node"))
		case !works:
			return v.about(found(Skipped, "it must first work on one node"))
		}
		finding, _ := v.check(ctx, across)
		return v.about(finding)
	})
}

// visit is the examination of one subject.
type visit struct {
	*Exam
	subject   *subject
	gauge     *subject // what measures for it: itself, unless it is the user's command
	oneNode   task.Needs
	nearSpeed Speed // on one node, before the cure that is being looked for
}

func (v *visit) about(finding Finding) Finding {
	name := v.subject.name
	if version := v.subject.library.version; version != "" {
		name += " (" + strings.Replace(version, " Version:", "", 1) + ")"
	}
	finding.Program, finding.Summary = v.subject.name, name+": "+finding.Summary
	return finding
}

// check reports whether the subject works, if need be with a cure that it adds to the exam's.
func (v *visit) check(ctx context.Context, needs task.Needs) (_ Finding, works bool) {
	s := v.subject
	if s.own && s.pace == 0 {
		v.note("running %s with %s, for at most %s", s.name, task.Plural(needs.Ranks, "rank"), brief(v.Time))
	}
	o := v.try(ctx, s, needs, setting{})
	if o.kind == passed && s.own {
		return v.confirmOneJob(ctx, needs, &o)
	} else if o.kind == passed {
		return v.passing(&o), true
	}
	finding := found(Fault, "%s", o.words).with(o.said(s)...)
	if needs.Nodes > 1 && o.last.hosts != nil {
		finding.Summary = "on " + listed(o.last.hosts) + " it " + o.words
	}
	switch {
	case o.kind == void:
		return finding.next("check that the nodes see the program, and that the walltime leaves a few minutes"), false
	case o.last.Reason == launcher.UnjoinedReason, o.last.Reason == launcher.NoLauncherReason:
		cause, advice, _ := strings.Cut(o.last.Reason, "; ")
		return found(Fault, "%s", cause).next("%s", advice), false
	case (o.kind == alone || o.kind == unlaunched || o.kind == failed) && v.pool != nil && v.pool.MPIArgs != "" && needs.Nodes == 1:
		return finding.next("try it without the pool's mpi_args"), false
	case strings.Contains(o.words, "--mpi openmpi"):
		return finding.next("set the pool's mpi key to openmpi, or leave it out where the program is not behind a wrapper"), false
	case o.kind == alone || o.kind == unlaunched && (needs.Nodes == 1 || len(v.deadLinks) == 0):
		return finding.next("%s", v.launchAdvice(o.last.stderr)), false
	case o.kind == tooLong:
		return finding.next("give it a smaller case, or more time with --time"), false
	}
	if s.own {
		switch near := v.tryGauge(ctx); {
		case needs.Nodes > 1:
		case near.kind == passed:
			finding = finding.with("The built-in probe passes with the same MPI, so the fault may well be the program's own.")
			fallthrough
		case near.kind == unfinished:
			if o.kind == failed {
				return finding.next("correct what it names"), false
			}
		}
	}
	return v.treat(ctx, needs, &o, finding)
}

// confirmOneJob follows a run of the user's command that has passed, as it would have if each rank
// had run alone. Only a probe of the same MPI can say how many ranks it sees.
func (v *visit) confirmOneJob(ctx context.Context, needs task.Needs, o *outcome) (_ Finding, works bool) {
	if needs.Nodes > 1 {
		return v.passing(o), true
	}
	switch probe := v.tryGauge(ctx); probe.kind {
	case alone:
		return found(Fault, "ran as separate one-rank jobs: a probe of its MPI %s", probe.words).
			next("%s", v.launchAdvice("")), false
	case passed:
		return v.passing(o), true
	default:
		return v.passing(o).
			with("No probe of its MPI could be run, so check in its own output that it had all its ranks."), true
	}
}

// tryGauge finds a probe for the MPI of the user's command, and runs it on one node. With none, the outcome is unfinished.
func (v *visit) tryGauge(ctx context.Context) outcome {
	if v.gauge == nil {
		v.subject.library = v.identify(ctx, v.Command)
		if v.gauge = v.gaugeFor(ctx, v.subject.library); v.gauge == nil {
			return outcome{}
		}
	}
	near := v.try(ctx, v.gauge, gaugeNeeds(1), setting{})
	v.nearSpeed, v.subject.library.version, v.subject.library.device = near.speed, v.gauge.library.version, v.gauge.library.device
	return near
}

func (v *visit) passing(o *outcome) Finding {
	finding := found(OK, "ran to its end in %.1fs", o.last.took.Seconds())
	if finding.Speed = o.speed; o.speed.known() {
		finding.Summary = "every exchange passes; " + o.speed.String()
	}
	if v.cure.env != nil {
		finding.Summary += ", with the settings above"
	}
	if o.threadless {
		finding = finding.with("This MPI does not let threads call it at once, so that was not tried.")
	}
	if o.lingers {
		finding.Verdict, finding.Summary = Warning, finding.Summary+"; but MPI_Finalize does not return"
		finding.Next = "use a newer MPI (MPICH 4.0 does this over TCP); until then give tasks --time or --silence"
	}
	return finding
}

// treat looks for a setting that makes the subject work.
func (v *visit) treat(ctx context.Context, needs task.Needs, first *outcome, finding Finding) (_ Finding, works bool) {
	s, across := v.subject, needs.Nodes > 1
	v.note("%s %s; looking for a setting that cures it", s.name, first.words)
	// The first trial changes nothing. Without it, whatever was tried after a passing hiccup would pass for a cure.
	settings := append([]setting{{}}, cures(s.library, v.network(), across)...)
	winner, outcomes := v.search(ctx, s, needs, settings)
	if winner == 0 {
		again := v.passing(&outcomes[0])
		again.Verdict, again.Summary = Warning, finding.Summary+", but then passed twice with no change"
		return again.with(finding.Details...).next("the machine may only have been busy; run the doctor again, and tell the site's staff if it recurs"), true
	}
	if across && len(v.deadLinks) > 0 {
		finding = finding.with("The likely cause is that the nodes do not reach each other on " + v.deadLinkNames() + ".")
	}
	finding = finding.withTrials(settings, outcomes, winner)
	if winner < 0 {
		advice := "no known setting cures it; send this report to the site's staff"
		if s.own && !across {
			advice = "if it only needs longer, give it --time; `sortie doctor` with no command shows whether MPI itself works"
		}
		return finding.next("%s", advice), false
	}
	cure := settings[winner]
	v.cure = v.cure.and(cure)
	if finding.Speed = outcomes[winner].speed; s.own && v.gauge != nil {
		finding.Speed = v.try(ctx, v.gauge, gaugeNeeds(min(needs.Nodes, 2)), setting{}).speed
	}
	return finding.with("With "+cure.String()+" it passes. That gives up "+strings.Join(cure.costs, "; ")+".", v.measured(ctx, finding.Speed, across)).
		next("set %s", cure), true
}

func gaugeNeeds(nodes int) task.Needs { return task.Needs{CPUs: 1, Ranks: 2, Nodes: nodes} }

// measured puts the speed with a cure beside the others that there are. The faulty default has none.
func (v *visit) measured(ctx context.Context, speed Speed, across bool) string {
	switch {
	case v.gauge == nil:
		return "Its cost was not measured, as tasks find no mpicc or mpi4py of the same MPI."
	case !speed.known():
		return "Its cost was not measured, as the built-in probe does not pass with it."
	case !across:
		return fmt.Sprintf("With it, one node gives %s.", speed)
	case !v.nearSpeed.known():
		return fmt.Sprintf("With it, two nodes give %s.", speed)
	}
	near := v.try(ctx, v.gauge, gaugeNeeds(1), setting{})
	if near.kind != passed {
		return fmt.Sprintf("With it, two nodes give %s. But on one node the probe then %s.", speed, near.words)
	}
	return fmt.Sprintf("With it, two nodes give %s. One node gives %s with it, and %s without.", speed, near.speed, v.nearSpeed)
}

// withTrials adds how each setting but the winner fared. A long run of failures is only counted.
func (f Finding) withTrials(settings []setting, outcomes []outcome, winner int) Finding {
	var failures, passes []string
	for i, o := range outcomes {
		if settings[i].env == nil || o.kind == unfinished {
			continue
		}
		f.Trials = append(f.Trials, Trial{Env: settings[i].variables(), Passed: o.kind == passed, Outcome: o.words, Speed: o.speed})
		switch gist, _, _ := strings.Cut(o.words, ": "); {
		case o.kind != passed:
			failures = append(failures, fmt.Sprintf("With %s it %s.", settings[i], gist))
		case i != winner && o.speed.known():
			passes = append(passes, fmt.Sprintf("With %s it passes too, at %s while other trials ran.", settings[i], o.speed))
		}
	}
	if len(failures) > mostListed {
		failures = []string{fmt.Sprintf("%d settings did not help; --json lists them.", len(failures))}
	}
	return f.with(failures...).with(passes...)
}
