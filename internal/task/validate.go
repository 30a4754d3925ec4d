package task

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/sortie-hpc/sortie/internal/system/lazy"
)

// Limits that keep sums and conversions from overflowing.
const (
	MaxIndex     = 1 << 53 // the largest number that every reader of JSON holds exactly
	MaxPriority  = 1_000_000_000
	MaxTime      = 3650 * 24 * time.Hour
	MaxNameBytes = 1024
)

// Validate refuses a submission that is malformed or over a limit. The arguments describe the job that the submission
// appends to. The cost of Validate depends on the size of the message, and not on the length of its arrays.
//
// Only a job's last submission may hold steps that wait for other steps, because a step that can still grow has no end
// to wait for. Placeholders are not checked here.
func (s *Submission) Validate(earlierSteps []*Step, earlierTasks int) error {
	if err := s.validateHeader(); err != nil {
		return err
	}
	stepAt := func(position int) *Step {
		if position < len(earlierSteps) {
			return earlierSteps[position]
		}
		return &s.Steps[position-len(earlierSteps)]
	}
	for i := range s.Steps {
		position := len(earlierSteps) + i
		err := cmp.Or(s.validateStep(&s.Steps[i], position), validateSharedLimit(&s.Steps[i], position, stepAt),
			validateAfterAny(&s.Steps[i], position, stepAt))
		if err != nil {
			return stepError(&s.Steps[i], position, err)
		}
	}

	tasks := earlierTasks
	filled := map[int]stepTasks{}
	for i := range s.Batches {
		batch := &s.Batches[i]
		if batch.Step < 0 || batch.Step >= len(earlierSteps)+len(s.Steps) {
			return fmt.Errorf("batch %d is for step %d, which the job does not have", i, batch.Step)
		}
		if batch.Offset != 0 {
			return fmt.Errorf("batch %d has the key offset, which is the server's own", i)
		}
		step := stepAt(batch.Step)
		if err := batch.validate(step, tasks); err != nil {
			return stepError(step, batch.Step, err)
		}
		length := batch.Len(step)
		tasks += length
		if tasks > MaxTasks {
			return errTooManyTasks
		}
		filled[batch.Step] = filled[batch.Step].with(i, length)
	}
	for i := range s.Steps {
		position := len(earlierSteps) + i
		err := cmp.Or(
			validateWaits(&s.Steps[i], filled[position], filled, len(earlierSteps), stepAt),
			validateLate(&s.Steps[i], filled[position], stepAt),
		)
		if err != nil {
			return stepError(&s.Steps[i], position, err)
		}
	}
	return nil
}

var errTooManyTasks = fmt.Errorf("a job holds at most %s; split the work into several jobs", Plural(MaxTasks, "task"))

func stepError(step *Step, position int, err error) error {
	if step.Name != "" {
		return fmt.Errorf("step %.80q: %w", step.Name, err)
	}
	return fmt.Errorf("step %d: %w", position, err)
}

func (s *Submission) validateHeader() error {
	switch {
	case s.Client == "" || len(s.Client) > MaxNameBytes:
		return fmt.Errorf("a submission needs a client id of 1 to %d bytes", MaxNameBytes)
	case (s.Seq == 0) != (s.Job != nil):
		return errors.New("the submission with seq 0, and no other, describes the job")
	case s.Job == nil:
		return nil
	}
	job := s.Job
	if slices.Contains(job.After, 0) {
		return errors.New("there is no job 0 to wait for")
	}
	return cmp.Or(
		validateText("the Python executable", cmp.Or(job.Python, &Python{}).Executable),
		validateName(job.Name),
		validateOrder(job.Priority, job.MaxRunning),
		validateText("a variable of the environment", job.Env...),
		validateText("the directory", job.Cwd),
		validateText("the notify command", job.Notify),
		validateText("the fingerprint", job.Fingerprint),
	)
}

func (s *Submission) validateStep(step *Step, position int) error {
	for _, other := range slices.Concat(step.After, step.AfterEach) {
		if other < 0 || other >= position {
			return fmt.Errorf("it waits for step %d, which is not an earlier step", other)
		}
		if s.Open {
			return errors.New("it waits for another step, so its submission must close the job")
		}
	}
	if step.Source == Calls && s.Job != nil && s.Job.Python == nil {
		return errors.New("it holds Python calls, but the job names no Python")
	}
	for _, variable := range step.Env {
		if strings.IndexByte(variable, '=') < 1 {
			return fmt.Errorf("the variable %.80q is not NAME=VALUE", variable)
		}
	}
	if _, err := ParseLauncher(string(cmp.Or(step.Launcher, Auto))); err != nil {
		return err
	}
	return cmp.Or(
		step.validateSource(),
		validateName(step.Name),
		validateOrder(step.Priority, step.MaxRunning),
		validateBetween("retries", step.Retries, 0, MaxCount),
		validateBetween("lost retries", step.LostRetries, 0, MaxCount),
		validateBetween("the output limit", step.MaxOutput, 0, math.MaxInt64/2),
		validateText("a column's name", step.Columns...),
		validateText("an argument", step.Argv...),
		validateText("the shell text", step.Shell, step.Notify),
		validateText("a variable", step.Env...),
		validateText("a path", step.Cwd, step.Stdout, step.Stderr, step.Container),
		validateText("a path", step.Creates...),
		validateText("a path", step.Reads...),
		validateText("a variable of the environment", step.JobEnv...),
		validateText("the directory", step.JobCwd),
		validateBetween("the time for start-up", step.Startup, 0, MaxTime),
		validateBetween("the silence", step.Silence, 0, MaxTime),
		step.Setup.validate(),
		step.Function.validate(),
	)
}

func validateAfterAny(step *Step, position int, stepAt func(int) *Step) error {
	for _, other := range step.AfterAny {
		if other < 0 || other >= position || !slices.Contains(step.After, other) {
			return fmt.Errorf("its after_any has step %d, which is not an earlier step of its after", other)
		}
		if stepAt(other).Service {
			return fmt.Errorf("it waits for the end of the service %.80q, which stays up until all other steps have "+
				"ended; name the steps that use the service under after_any", stepAt(other).Name)
		}
	}
	return nil
}

func validateSharedLimit(step *Step, position int, stepAt func(int) *Step) error {
	if step.SharesLimit == 0 {
		return nil
	}
	other := step.SharesLimit - 1
	if other < 0 || other >= position {
		return fmt.Errorf("it shares the limit of step %d, which is not an earlier step", other)
	}
	owner := stepAt(other)
	if owner.MaxRunning == 0 || owner.SharesLimit != 0 {
		return fmt.Errorf("it shares the limit of step %d, which has none of its own", other)
	}
	if step.MaxRunning != 0 && step.MaxRunning != owner.MaxRunning {
		return fmt.Errorf("it shares the limit of step %d, but states another", other)
	}
	return nil
}

func (s *Step) validateSource() error {
	hasArgv, hasShell := len(s.Argv) > 0, s.Shell != ""
	switch s.Source {
	case Single, Array, Lines, Rows, Combinations:
		if hasArgv == hasShell {
			return errors.New("it needs one command: arguments or shell text")
		}
		if hasArgv && s.Argv[0] == "" {
			return errors.New("its program's name is empty")
		}
	case Commands, Calls:
		if hasArgv || hasShell {
			return fmt.Errorf("a step of %s has no command of its own", s.Source)
		}
	default:
		return fmt.Errorf("its source %.80q is unknown", s.Source)
	}
	return s.validateColumns()
}

// stepTasks is what one submission adds to one step.
type stepTasks struct {
	batches, tasks int
	first, last    int // positions in Submission.Batches
}

func (f stepTasks) with(position, tasks int) stepTasks {
	if f.batches == 0 {
		f.first = position
	}
	return stepTasks{f.batches + 1, f.tasks + tasks, f.first, position}
}

// validateWaits makes sure that a task waits only for tasks with lower ordinals, which rules out cycles.
func validateWaits(
	step *Step, own stepTasks, filled map[int]stepTasks, firstNewStep int, stepAt func(int) *Step,
) error {
	for _, other := range slices.Concat(step.After, step.AfterEach) {
		if own.batches > 0 && filled[other].last > own.first {
			return fmt.Errorf("its tasks come before those of step %d, which it waits for", other)
		}
	}
	for _, other := range step.AfterEach {
		partner := filled[other]
		if other < firstNewStep || own.batches != 1 || partner.batches != 1 {
			return fmt.Errorf("it pairs its tasks with those of step %d, so each needs one batch in one submission",
				other)
		}
		if own.tasks != partner.tasks && step.Late == nil && stepAt(other).Late == nil {
			return fmt.Errorf("it pairs its %s with the %s of step %d",
				Plural(own.tasks, "task"), Plural(partner.tasks, "task"), other)
		}
	}
	return nil
}

// validateLate checks where a step's items come from, if they are not its own or not known yet.
func validateLate(step *Step, own stepTasks, stepAt func(int) *Step) error {
	inherits := step.Inherits != 0
	switch {
	case inherits && !slices.Contains(step.AfterEach, step.Inherits-1):
		return errors.New("it inherits the items of a step that it is not paired with")
	case inherits && (step.Late == nil) != (stepAt(step.Inherits-1).Late == nil):
		return errors.New("it must be late exactly if the step whose items it inherits is")
	case step.Late == nil:
		return nil
	case own.tasks > 0:
		return errors.New("its list is made later, so it can have no tasks yet")
	case !inherits && !slices.Contains(step.After, step.Late.Maker):
		return errors.New("it does not wait for the step that makes its list")
	}
	return nil
}

// Validate checks a batch that is added to a job, which then has so many tasks.
func (b *Batch) Validate(step *Step, tasks int) error {
	if tasks > MaxTasks {
		return errTooManyTasks
	}
	return b.validate(step, tasks-b.Len(step))
}

func (b *Batch) validate(step *Step, firstOrdinal int) error {
	hasValues := step.Source == Lines || step.Source == Rows || step.Source == Commands
	switch {
	case len(b.Range) > 0 && step.Source != Array,
		len(b.Values) > 0 && !hasValues,
		len(b.Calls) > 0 && step.Source != Calls:
		return errors.New("its batch holds items of another source")
	case step.Source == Rows && len(b.Values)%len(step.InputColumns()) != 0:
		return fmt.Errorf("%s do not make whole rows of %s",
			Plural(len(b.Values), "value"), Plural(len(step.InputColumns()), "column"))
	}
	if err := cmp.Or(b.Range.validate(), b.Grid.validate(step), validateText("a value", b.Values...)); err != nil {
		return err
	}
	if b.InputLen(step) > MaxTasks {
		return errTooManyTasks
	}
	for i, call := range b.Calls {
		if err := cmp.Or(call.Args.validate(), validateText("a call's digest", call.Digest)); err != nil {
			return err
		}
		for _, input := range call.Inputs {
			if int(input) >= firstOrdinal+i {
				return fmt.Errorf("task %d takes the value of task %d, which is not an earlier one",
					firstOrdinal+i, input)
			}
		}
	}
	if step.Service && b.Len(step) > MaxServices {
		return fmt.Errorf("a step has at most %s", Plural(MaxServices, "service"))
	}
	return cmp.Or(b.validateNeeds(b.Len(step)), b.Origin.Validate(b.InputLen(step)))
}

func (b *Batch) validateNeeds(tasks int) error {
	if err := validateBetween("the number of different needs", len(b.Needs), 1, MaxClasses); err != nil {
		return err
	}
	if b.NeedsBy != nil {
		if err := b.NeedsBy.validate(tasks); err != nil {
			return err
		}
		tasks = b.NeedsBy.Len()
	}
	if (b.NeedsOf != nil || len(b.Needs) > 1) && len(b.NeedsOf) != tasks {
		return fmt.Errorf("its batch picks needs for %d of %s", len(b.NeedsOf), Plural(tasks, "task"))
	}
	if len(b.NeedsOf) > 0 && int(slices.Max(b.NeedsOf)) >= len(b.Needs) {
		return errors.New("its batch picks needs that it does not list")
	}
	for _, needs := range b.Needs {
		if err := needs.Validate(); err != nil {
			return err
		}
	}
	return nil
}

func (r Range) validate() error {
	if len(r) > MaxStrides {
		return fmt.Errorf("an array has at most %s", Plural(MaxStrides, "part"))
	}
	for _, stride := range r {
		switch {
		case stride.Count < 1 || stride.Step < 1:
			return errors.New("each part of an array needs a positive count and step")
		case stride.Count > MaxTasks:
			return errTooManyTasks
		case stride.First < 0 || stride.First > MaxIndex,
			int64(stride.Count-1) > (MaxIndex-stride.First)/stride.Step:
			return fmt.Errorf("an array's numbers must be from 0 to %d", int64(MaxIndex))
		}
	}
	return nil
}

// Validate refuses needs that contradict themselves or are over a limit.
func (n Needs) Validate() error {
	if err := cmp.Or(
		validateBetween("cores", n.CPUs, 1, MaxCount),
		validateBetween("ranks", n.Ranks, 0, MaxCount),
		validateBetween("nodes", n.Nodes, 0, MaxCount),
		validateBetween("ranks per node", n.RanksPerNode, 0, MaxCount),
		validateText("the labels", n.Labels),
		n.Uses.Validate(),
		n.validateRanges(),
	); err != nil {
		return err
	}
	processes := n.Processes()
	switch {
	case n.Width() > MaxCount:
		return fmt.Errorf("a task has at most %s in all", Plural(MaxCount, "core"))
	case n.Mem < 0 || max(n.Mem, n.MaxMem) > math.MaxInt64/2/int64(processes):
		return errors.New("the memory is negative, or more than any machine has")
	case n.GPUs < 0 || n.GPUs > MaxCount*WholeGPU/MilliGPUs(processes):
		return fmt.Errorf("a task has from 0 to %s in all", Plural(MaxCount, "GPU"))
	case n.GPUs > WholeGPU && n.GPUs%WholeGPU != 0:
		return fmt.Errorf("%s GPUs is neither a share of one nor a whole number", n.GPUs)
	case n.Time < 0 || n.MinTime < 0 || max(n.RequiredTime(), n.MaxTime) > MaxTime:
		return errors.New("the time limit is negative, or over ten years")
	case n.Uses != n.Uses.WithoutZeros():
		return errors.New("a task cannot use 0 of a resource; leave that resource out")
	case n.Ranks == 0 && n.Nodes+n.RanksPerNode > 0:
		return errors.New("only a task with ranks can be spread over nodes")
	case n.Nodes > n.Ranks:
		return fmt.Errorf("%s cannot cover %s", Plural(n.Ranks, "rank"), Plural(n.Nodes, "node"))
	case n.Nodes > 0 && n.RanksPerNode > 0 && n.Nodes*n.RanksPerNode != n.Ranks:
		return fmt.Errorf("%s of %s each do not make %s",
			Plural(n.Nodes, "node"), Plural(n.RanksPerNode, "rank"), Plural(n.Ranks, "rank"))
	}
	for label := range strings.SplitSeq(n.Labels, ",") {
		if n.Labels != "" && strings.IndexByte(label, '=') < 1 {
			return fmt.Errorf("the label %.80q is not KEY=VALUE", label)
		}
	}
	return nil
}

// blobName matches what is safe as the name of a file.
var blobName = lazy.Regexp(`^\w[\w.-]{0,199}$`)

func (v Value) validate() error {
	switch {
	case len(v.Data) > MaxInlineValue:
		return fmt.Errorf("a value of %s must be sent as a blob, as it is over %s",
			FormatBytes(int64(len(v.Data))), FormatBytes(MaxInlineValue))
	case v.Stored != 0:
		return errors.New("a value has the key stored, which is the server's own")
	case v.Blob != "" && len(v.Data) > 0:
		return errors.New("a value is both inline and a blob")
	case v.Blob != "" && !blobName().MatchString(v.Blob):
		return fmt.Errorf("%.80q cannot name a blob", v.Blob)
	case len(v.Parts) > MaxParts:
		return fmt.Errorf("a value has %d parts, and may have %d", len(v.Parts), MaxParts)
	}
	return ValidateBlobNames(v.Parts)
}

// ValidateBlobNames refuses a name that is not safe as that of a file.
func ValidateBlobNames(names []string) error {
	for _, name := range names {
		if !blobName().MatchString(name) {
			return fmt.Errorf("%.80q cannot name a blob", name)
		}
	}
	return nil
}

func validateName(name string) error {
	if len(name) > MaxNameBytes || strings.ContainsFunc(name, unicode.IsControl) {
		return fmt.Errorf("a name must be one line of at most %d bytes", MaxNameBytes)
	}
	return nil
}

func validateOrder(priority, maxRunning int) error {
	return cmp.Or(
		validateBetween("the priority", priority, -MaxPriority, MaxPriority),
		validateBetween("the limit on running tasks", maxRunning, 0, MaxTasks),
	)
}

// validateText refuses what Linux cannot pass to a program.
func validateText(what string, texts ...string) error {
	for _, text := range texts {
		if len(text) > MaxCommandBytes {
			return fmt.Errorf("%s is over Linux's limit of %s: %.40q; pass it in a file",
				what, FormatBytes(MaxCommandBytes), text)
		}
		if strings.IndexByte(text, 0) >= 0 {
			return fmt.Errorf("%s holds a NUL byte, which no program can be given: %.40q", what, text)
		}
	}
	return nil
}

func validateBetween[N ~int | ~int64](what string, value, least, most N) error {
	if value < least || value > most {
		return fmt.Errorf("%s must be from %d to %d, not %d", what, least, most, value)
	}
	return nil
}
