package cli

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/term"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/task"
)

const (
	redrawPause = 100 * time.Millisecond
	barWidth    = 24
)

// progress keeps a bar on the last line of a terminal. Anywhere, it says why a job has stalled.
type progress struct {
	terminal bool

	mu      sync.Mutex
	visible bool
	drawn   time.Time

	stall client.Stall
	told  api.SeenNotices
}

func newProgress() *progress { return &progress{terminal: onTerminal()} }

func onTerminal() bool { return canRedraw(os.Stderr) }

// tell prints each of the job's notices once.
func (p *progress) tell(job *api.Job) {
	for _, text := range p.told.News(job) {
		p.clear()
		notice("%s", plain(text))
	}
}

func (p *progress) show(job *api.Job) {
	p.tell(job)
	now := time.Now()
	if news := p.stall.News(job, now); news != "" {
		p.clear()
		fmt.Fprint(os.Stderr, news)
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.terminal || (p.visible && now.Sub(p.drawn) < redrawPause) {
		return
	}
	line := progressLine(job)
	if width, _, err := term.GetSize(int(os.Stderr.Fd())); err == nil && width > 1 {
		line = fitLine(line, width-1) // a line that wrapped could not be redrawn
	}
	fmt.Fprint(os.Stderr, freshLine(p.visible), line, "\x1b[K")
	p.visible, p.drawn = true, now
}

// fitLine gives up the bar first, and then the end of the text.
func fitLine(line string, width int) string {
	if len(line) > width {
		_, line, _ = strings.Cut(line, "] ")
	}
	return line[:min(len(line), width)]
}

// freshLine moves to the start of a line that holds no output.
func freshLine(onBar bool) string {
	width, _, err := term.GetSize(int(os.Stderr.Fd()))
	if onBar || err != nil {
		return "\r"
	}
	// A row of spaces wraps only if the last output had no line end.
	return strings.Repeat(" ", width) + "\r"
}

func bar(counts task.Counts, width int) string {
	filled := width * counts.Ended() / max(counts.Total(), 1)
	return "[" + strings.Repeat("#", filled) + strings.Repeat("-", width-filled) + "]"
}

func progressLine(job *api.Job) string {
	counts := job.Counts
	line := fmt.Sprintf("%s %s/%s done, %d running", bar(counts, barWidth), humanize.Comma(int64(counts.Done)), humanize.Comma(int64(counts.Total())), counts.Running)
	if counts.Failed > 0 {
		line += fmt.Sprintf(", %s failed", humanize.Comma(int64(counts.Failed)))
	}
	if job.Rate > 0 {
		line += ", " + formatRate(job.Rate)
	}
	if job.SecondsLeft != nil {
		line += ", " + formatLeft(job) + " left"
	}
	return line
}

// clear takes the bar away, so that something else can be printed.
func (p *progress) clear() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.visible {
		fmt.Fprint(os.Stderr, "\r\x1b[K")
		p.visible = false
	}
}

// stop takes the bar away for good.
func (p *progress) stop() {
	p.mu.Lock()
	p.terminal = false
	p.mu.Unlock()
	p.clear()
}
