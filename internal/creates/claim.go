package creates

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

const (
	// RenewEvery is how often a running attempt renews its notes. It is long, as a file server may have thousands to
	// serve.
	RenewEvery = 15 * time.Second
	// CheckEvery is how often an attempt looks whether its paths are still its own, while its worker is cut off from
	// the server.
	CheckEvery = time.Second
	// abandonedAfter is the age at which a note from another run is taken to have no live owner.
	abandonedAfter = 3 * RenewEvery
	// handover is how long an owner that is still running needs to notice that it has lost its paths, and to end.
	handover = 2 * CheckEvery
)

// ErrSuperseded says that a path has passed to another attempt.
var ErrSuperseded = errors.New("another attempt has taken over")

// Claim is one attempt's hold on its paths. Call [Claim.Begin] until it no longer says to wait, then
// [Claim.Renew] while the attempt runs, and at its end [Claim.Succeed] or [Claim.Fail]. An attempt that
// the server has given up calls neither, and so touches nothing.
type Claim struct {
	Files  Files
	Recipe Recipe
	Owner  Owner
	Paths  []string
	// MaySkip is false if the task may have run before. Skipping it would then lose its output or its value.
	MaySkip bool
	// Resumes says that the task goes on from what earlier attempts left, which therefore stays in its place.
	Resumes bool
	// Forced says that the task does not go on from what another task has left.
	Forced bool
	// Clears says that nothing may stay at the paths, not even a folder that the user has made for the task.
	Clears bool
	// AfterLoss says that a worker was lost with an earlier attempt, which may be running or be about to start.
	AfterLoss bool
	// Ranks says that the task may span nodes. An attempt that has ended on its first node may then still run on
	// others.
	Ranks bool

	Progress
}

// Progress is what a claim has learned and done. A new claim of the same attempt can go on from it.
type Progress struct {
	// Remarks are what the task's owner should be told.
	Remarks []string
	// Doubt is set if an earlier attempt of the task may have written to the paths too.
	Doubt string

	// WereComplete says that all the results were complete. Keeps says that the task goes on from them even so.
	WereComplete, Keeps bool
	Inputs              string // the digest that the recipe gave
	// OtherInputs says that the unfinished results are of another command or of other inputs, or are not wanted.
	OtherInputs bool
	Held        map[string]Note          // the notes that it has written
	Ages        map[string]time.Duration // of other owners' notes, when it last looked
	Watched     time.Duration            // how long it has watched those notes, in case the clocks differ
}

// Next is what an attempt does after [Claim.Begin]. The zero value means that it starts.
type Next struct {
	Skip bool
	// Wait is the time until Begin is called again, and Reason is set if that may go on for long.
	Wait   time.Duration
	Reason string
}

// Begin notes that the paths are being made, and clears away what earlier attempts left half made.
func (c *Claim) Begin() (Next, error) {
	if c.Held == nil {
		c.Held, c.Ages = map[string]Note{}, map[string]time.Duration{}
	}
	if len(c.Held) == 0 {
		skip, err := c.judge()
		if skip || err != nil {
			return Next{Skip: skip}, err
		}
	}
	var next Next
	for _, path := range c.Paths {
		wait, err := c.take(path)
		if err != nil || wait.Reason != "" {
			return wait, err
		}
		next.Wait = max(next.Wait, wait.Wait)
	}
	if next.Wait > 0 {
		return next, nil
	}
	for _, path := range c.Paths {
		if err := c.makeRoom(path); err != nil {
			return Next{}, err
		}
	}
	return Next{}, nil
}

// judge decides whether the attempt is needed.
func (c *Claim) judge() (skip bool, err error) {
	complete, err := c.allComplete()
	upToDate := false
	if complete {
		upToDate, err = c.Recipe.UpToDate()
	}
	if upToDate { // another run may have begun to replace the results meanwhile
		complete, err = c.allComplete()
	}
	if err != nil || (complete && upToDate && c.MaySkip) {
		return err == nil, err
	}
	c.WereComplete, c.Keeps = complete, complete && upToDate && c.Resumes
	c.Inputs, err = c.Recipe.Begin()
	return false, err
}

// makeRoom takes away what is at a path. A task that appends to its result, or that makes a folder, would otherwise
// not do what it does in a run from nothing.
func (c *Claim) makeRoom(path string) error {
	note := c.Held[path]
	stamp, err := c.Files.Stamp(path)
	switch {
	case stamp == "" || err != nil:
		return err
	case stamp == note.Complete && !c.Keeps && (c.WereComplete || c.Clears || c.Recipe.Recorded(path)):
		return c.Recipe.Hide(path)
	case stamp == note.Complete, c.Resumes && !c.OtherInputs:
		return nil
	}
	moved, err := c.Files.MoveAside(path)
	if err == nil {
		c.Remarks = append(c.Remarks, "what an earlier attempt had left is now "+moved)
	}
	return err
}

func (c *Claim) allComplete() (bool, error) {
	for _, path := range c.Paths {
		complete, err := c.complete(path)
		if !complete || err != nil {
			return false, err
		}
	}
	return true, nil
}

// complete looks for the path both before and after its note, as another attempt may begin or fail in between.
func (c *Claim) complete(path string) (bool, error) {
	exists, err := c.Files.Exists(path)
	if !exists || err != nil {
		return false, err
	}
	note, err := c.Files.Note(path)
	if err != nil {
		return false, err
	}
	if note == nil {
		return c.Files.Exists(path)
	}
	return note.Allows(c.Files, path)
}

// take makes a path the attempt's own, or says how long to wait before that is settled.
func (c *Claim) take(path string) (Next, error) {
	earlier, err := c.Files.Note(path)
	_, held := c.Held[path]
	switch {
	case err != nil:
		return Next{}, err
	case earlier == nil:
		return c.takeUnnoted(path)
	case held && earlier.Owner == c.Owner:
		return Next{}, nil
	case held, earlier.Owner.sameTask(c.Owner) && earlier.Owner.Attempt > c.Owner.Attempt:
		return Next{}, superseded(path)
	}

	// Two runs may take over at the same moment, so the winner is known only from a second look.
	next := Next{Wait: time.Millisecond}
	note := Note{State: Making, Owner: c.Owner, Inputs: c.Inputs, Complete: earlier.Complete, Rival: earlier.Rival}
	ended := earlier.State == Made || earlier.State == Unfinished || c.Files.Gone(earlier.Owner.Worker)
	switch {
	case earlier.Owner.sameTask(c.Owner) && earlier.Owner.Staged:
	case earlier.Owner.sameTask(c.Owner) && (!ended || (c.AfterLoss && c.Ranks)): // the server has given it up
		note.Rival, next.Wait = &earlier.Owner, handover
	case ended:
	case max(earlier.Age, c.Watched) < abandonedAfter:
		return c.watch(path, earlier)
	default:
		note.Rival = &earlier.Owner
	}
	if note.Rival == nil && c.AfterLoss {
		note.Rival = &Owner{} // the lost attempt need not be the one that left this note, and may have yet to begin
	}
	if note.Rival != nil && note.Rival.sameTask(c.Owner) {
		c.Doubt = "an earlier attempt was not seen to end, and may have written to " + path + " too"
	}
	c.OtherInputs = c.OtherInputs || earlier.Inputs != c.Inputs || (c.Forced && !earlier.Owner.sameTask(c.Owner))
	c.Held[path] = note
	return next, c.Files.WriteNote(path, note)
}

func (c *Claim) takeUnnoted(path string) (Next, error) {
	stamp, err := c.Files.Stamp(path)
	if err != nil {
		return Next{}, err
	}
	note := Note{State: Making, Owner: c.Owner, Inputs: c.Inputs, Complete: stamp}
	if c.AfterLoss {
		note.Rival = &Owner{} // the lost attempt has not begun, and must find a note if it ever does
	}
	err = c.Files.AddNote(path, note)
	if errors.Is(err, ErrNoted) {
		return Next{Wait: CheckEvery}, nil
	}
	if err == nil {
		c.Held[path] = note
	}
	return Next{}, err
}

// watch waits until another run's note is either renewed, and so has a live owner, or abandoned.
func (c *Claim) watch(path string, note *Note) (Next, error) {
	before, seen := c.Ages[path]
	if seen && note.Age < before {
		return Next{}, fmt.Errorf("%s is being made by %s; wait until that has ended, or cancel it", path, note.Owner)
	}
	c.Ages[path], c.Watched = note.Age, c.Watched+CheckEvery
	reason := fmt.Sprintf("waiting up to %s to see whether %s is still making %s", abandonedAfter, note.Owner, path)
	return Next{Wait: CheckEvery, Reason: reason}, nil
}

// clear moves a path aside, unless it is missing or as it was when it was complete. It returns the new name.
func (c *Claim) clear(path string) (string, error) {
	stamp, err := c.Files.Stamp(path)
	if stamp == "" || stamp == c.Held[path].Complete || err != nil {
		return "", err
	}
	return c.Files.MoveAside(path)
}

func superseded(path string) error { return fmt.Errorf("%w %s", ErrSuperseded, path) }

// check returns [ErrSuperseded] if a path has another owner. A missing note is not an error. A note that is taken over
// is never removed, so the user or the task must have deleted it.
func (c *Claim) check(path string) error {
	note, err := c.Files.Note(path)
	if note != nil && note.Owner != c.Owner {
		return superseded(path)
	}
	return err
}

// Renew shows other runs that the attempt is alive. If it returns [ErrSuperseded], the attempt must end at once.
func (c *Claim) Renew() (err error) {
	for _, path := range c.Paths {
		fault := c.check(path)
		if fault == nil {
			fault = c.Files.RenewNote(path)
		}
		err = errors.Join(err, fault)
	}
	return err
}

// Missing returns the first path that does not exist, or "".
func (c *Claim) Missing() string {
	for _, path := range c.Paths {
		if exists, _ := c.Files.Exists(path); !exists {
			return path
		}
	}
	return ""
}

// Succeed records the paths as complete. After an error, call [Claim.Fail].
func (c *Claim) Succeed() error {
	for _, path := range c.Paths {
		if err := c.check(path); err != nil {
			return err
		}
		if err := c.Recipe.Record(path); err != nil {
			return err
		}
	}
	for _, path := range c.Paths {
		if err := c.release(path); err != nil {
			return err
		}
		delete(c.Held, path)
	}
	return nil
}

// release leaves a path that is complete or missing with no note, or with one that says so.
func (c *Claim) release(path string) (err error) {
	note := c.Held[path]
	if note.Rival == nil {
		return c.Files.RemoveNote(path)
	}
	note.Complete, err = c.Files.Stamp(path)
	if err != nil {
		return err
	}
	note.State = Made
	if note.Complete == "" {
		note.State = Unfinished
	}
	return c.Files.WriteNote(path, note)
}

// Fail renames what the attempt has made. Alone says that none of the attempt's processes can still write. Whatever
// goes wrong, each path that may be half made keeps a note.
func (c *Claim) Fail(alone bool) {
	for _, path := range slices.Backward(c.Paths) { // a folder is usually named before the paths in it
		if _, held := c.Held[path]; held && c.check(path) == nil {
			c.abandon(path, alone)
		}
	}
}

func (c *Claim) abandon(path string, alone bool) {
	cleared := false
	if !c.Resumes {
		moved, err := c.clear(path)
		if moved != "" {
			c.Remarks = append(c.Remarks, "what it had made is now "+moved)
		}
		cleared = err == nil
	}
	if cleared && alone && c.release(path) == nil {
		return
	}
	note := c.Held[path]
	note.State = Unfinished
	_ = c.Files.WriteNote(path, note) // after a failure it stays as Making, which is not complete either
}
