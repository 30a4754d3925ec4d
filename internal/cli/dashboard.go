package cli

import (
	"context"
	"io"
	"log"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/cli/exit"
	"github.com/sortie-hpc/sortie/internal/cli/term"
	"github.com/sortie-hpc/sortie/internal/client/tunnel"
	"github.com/sortie-hpc/sortie/internal/server/dashboard"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/template"
)

// pagesPause is how often an open tunnel looks for new pages of services.
const pagesPause = 2 * time.Second

// directions are what `dashboard --json` prints.
type directions struct {
	URL   string        `json:"url"`
	SSH   string        `json:"ssh"` // empty when the command itself is the tunnel
	Pages []tunnel.Page `json:"pages"`
}

func dashboardCommand() *cobra.Command {
	var asJSON bool
	command := &cobra.Command{
		Use:   "dashboard",
		Short: "Open the web dashboard, or print how to reach it through ssh",
		Long: `Open the web dashboard, which shows the jobs, the workers and a timeline in your browser.

On the cluster, this prints the dashboard's address, and an ssh command for your laptop that opens a
tunnel to it. The tunnel also leads to the web pages of your services. On your laptop, give
--dir HOST:DIR instead: sortie then opens the tunnel and the browser itself, and runs until Ctrl-C.

Keep the address private. Anyone who has it can read your tasks' output, and cancel or retry them.`,
		Example: `  # On the cluster: print the address, and the ssh command to run on your laptop.
  sortie dashboard

  # On your laptop: open the dashboard of the cluster on the host that "ssh delta" reaches.
  sortie dashboard --dir delta:`,
		Args: cobra.NoArgs,
		RunE: onCluster(connect, func(ctx context.Context, c connection, _ []string) error {
			defer c.target.Close()
			status, err := c.Status(ctx)
			if err != nil {
				return err
			}
			if c.remote() != nil {
				return tunnelTo(ctx, c, tunnel.Pages(status.Jobs), asJSON)
			}
			return giveDirections(ctx, c, tunnel.Pages(status.Jobs), asJSON)
		}),
	}
	command.Flags().BoolVar(&asJSON, "json", false, "Print the addresses as JSON, and do not open a browser.")
	return command
}

func giveDirections(ctx context.Context, c connection, pages []tunnel.Page, asJSON bool) error {
	page, err := c.Dashboard(ctx)
	if err != nil {
		return err
	}
	workers, err := c.Workers(ctx)
	if err != nil {
		return err
	}
	here, _ := os.Hostname()
	allocatedHere := func(w api.Worker) bool { return w.Host == here && w.SchedulerID != "" }
	route := tunnel.RouteTo(ctx, page.Host, slices.ContainsFunc(workers, allocatedHere))
	d := directions{URL: tunnel.URL(page.Port, page.Token), Pages: pages}
	d.SSH = route.Command(tunnel.Forwards(page, d.Pages)...)
	if asJSON {
		return term.PrintJSON(d)
	}
	printToCopy(d.URL, "The dashboard is on %s:", page.Host)
	printTunnelledPages(d.Pages)
	printToCopy(d.SSH, "From your own machine, first run this there, and leave it running:")
	if route.Behind == "" {
		term.Line("If your machine cannot reach %s, add -J and the host that you log in to.", route.Entry)
	}
	if dir := route.Dir(c.target.String()); dir != "" {
		printToCopy("sortie dashboard --dir "+template.Quote(dir),
			"With sortie on your machine, this opens both the tunnel and the browser:")
	}
	return nil
}

// printToCopy prints an introduction, and then an address or a command on a line of its own.
func printToCopy(text, introduction string, values ...any) {
	term.Line(introduction, values...)
	term.Line("  %s", text)
}

func printTunnelledPages(pages []tunnel.Page) {
	for _, page := range pages {
		if page.URL == "" {
			term.Line("Job %d serves %s only on the loopback of %s, where this tunnel does not lead.",
				page.Job, page.Name, page.Host)
		} else {
			printToCopy(page.URL, "Job %d serves %s, through the tunnel:", page.Job, page.Name)
		}
	}
}

// tunnelTo serves the dashboard of a cluster behind ssh from this machine. So the address stays valid when the server
// restarts, and no port is opened on the cluster.
func tunnelTo(ctx context.Context, c connection, pages []tunnel.Page, asJSON bool) error {
	ctx, _ = exit.UntilSignal(ctx)
	page, err := dashboard.Open(c.Conn.Proxy(), log.New(io.Discard, "", 0))
	if err != nil {
		return err
	}
	defer page.Close()
	forwarder := tunnel.Forwarder{
		Dial: c.remote().DialPage,
		Failed: func(p *tunnel.Page, err error) {
			term.Notice("cannot reach %s of job %d: %s", task.Plain(p.Name), p.Job, task.Plain(err.Error()))
		},
	}
	d := directions{URL: tunnel.URL(page.Port, page.Token), Pages: forwarder.Update(ctx, pages)}
	if asJSON {
		if err := term.PrintJSON(d); err != nil {
			return err
		}
	} else {
		printToCopy(d.URL, "The dashboard of %s is here until Ctrl-C:", c.target)
		printTunnelledPages(d.Pages)
		go func() {
			if err := tunnel.Browse(d.URL); err != nil {
				term.Notice("no browser opened (%v); open the address yourself, or set $BROWSER", err)
			}
		}()
	}
	for waiting := c.target.WaitingClient(os.Stderr); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(pagesPause):
		}
		if status, err := waiting.Status(ctx); err == nil && !asJSON {
			printTunnelledPages(forwarder.Update(ctx, tunnel.Pages(status.Jobs)))
		}
	}
}
