// Package exit holds the errors that decide the exit code of a command: a [Code] that needs no message, a [UsageError],
// and an interruption by a signal. Any other error gives code 1.
package exit

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

// Code is an error that ends the program with this exit code, and prints nothing more.
type Code int

// The exit codes. A job of one task gives that task's own code instead.
const (
	Failed   Code = 1
	BadUsage Code = 2
	TimedOut Code = 124 // as from timeout(1)
)

func (c Code) Error() string { return fmt.Sprint("exit code ", int(c)) }

// UsageError is a mistake in the command line or in an input file. It gives [BadUsage].
type UsageError struct{ error }

func (e UsageError) Unwrap() error { return e.error }

// Usage makes a [UsageError] of an error. It returns nil for nil.
func Usage(err error) error {
	if err == nil {
		return nil
	}
	return UsageError{err}
}

// Usagef formats a [UsageError].
func Usagef(format string, values ...any) error { return UsageError{fmt.Errorf(format, values...)} }

// Interrupted is the cause of a context that a signal has ended.
type Interrupted struct{ Signal syscall.Signal }

func (i Interrupted) Error() string { return "interrupted" }

// Code is the exit code that a shell gives for the signal.
func (i Interrupted) Code() Code { return Code(128 + int(i.Signal)) }

// Interruption reports whether a signal has ended ctx, and which one.
func Interruption(ctx context.Context) (Interrupted, bool) {
	return errors.AsType[Interrupted](context.Cause(ctx))
}

// Signals returns a channel that gets SIGINT, SIGTERM and SIGHUP. Those signals no longer end the program.
func Signals() <-chan os.Signal {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // nohup has the program ignore it
		signal.Notify(signals, syscall.SIGHUP)
	}
	return signals
}

// UntilSignal returns a context that the first of [Signals] ends. A second Ctrl-C ends the program at once.
func UntilSignal(ctx context.Context) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	signals := Signals()
	go func() {
		cancel(Interrupted{(<-signals).(syscall.Signal)})
		signal.Reset(syscall.SIGINT)
	}()
	return ctx, cancel
}

// SurviveBrokenPipe makes a write to a closed stdout or stderr return an error, where it would end the program.
func SurviveBrokenPipe() { signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) }
