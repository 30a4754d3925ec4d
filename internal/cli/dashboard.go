package cli

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/client/cluster"
	"github.com/sortie-hpc/sortie/internal/client/tunnel"
	"github.com/sortie-hpc/sortie/internal/server/dashboard"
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
		Short: "Print the dashboard's address and the tunnel to it, or from a laptop open both",
		Long: `Print the dashboard's address, and the ssh command that leads to it and to the pages of services.

With --dir HOST:DIR it opens the tunnel and the browser itself, and stays until Ctrl-C.
Whoever has the address can read the tasks' output, and cancel or retry them.`,
		Example: `  # On the cluster: print the address, and the ssh command to run on your laptop.
  sortie dashboard

  # On your laptop: open the page of the cluster on the host that "ssh delta" reaches.
  sortie dashboard --dir delta:`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			target, err := find(command)
			if err != nil {
				return err
			}
			defer target.Close()
			c, err := target.Connect(command.Context(), os.Stderr)
			if err != nil {
				return err
			}
			if far, behindSSH := target.(*cluster.Remote); behindSSH {
				return tunnelTo(command.Context(), far, c, asJSON)
			}
			return giveDirections(command.Context(), c, target.String(), asJSON)
		},
	}
	command.Flags().BoolVar(&asJSON, "json", false, "print JSON, and open no browser")
	return command
}

func giveDirections(ctx context.Context, c *client.Client, dir string, asJSON bool) error {
	page, err := c.Dashboard(ctx)
	if err != nil {
		return err
	}
	status, err := c.Status(ctx)
	if err != nil {
		return err
	}
	workers, err := c.Workers(ctx)
	if err != nil {
		return err
	}
	here, _ := os.Hostname()
	route := tunnel.RouteTo(ctx, page.Host, slices.ContainsFunc(workers, func(w api.Worker) bool { return w.Host == here && w.SchedulerID != "" }))
	d := directions{URL: tunnel.URL(page.Port, page.Token), Pages: tunnel.Pages(status.Jobs)}
	d.SSH = route.Command(tunnel.Forwards(page, d.Pages)...)
	if asJSON {
		return printJSON(d)
	}
	fmt.Printf("The dashboard is on %s:\n  %s\n", plain(page.Host), d.URL)
	printTunnelledPages(d.Pages)
	fmt.Printf("From your own machine, first run this there, and leave it running:\n  %s\n", plain(d.SSH))
	if route.Behind == "" {
		fmt.Printf("If your machine cannot reach %s, add -J and the host that you log in to.\n", plain(route.Entry))
	}
	if far := route.Dir(dir); far != "" {
		fmt.Printf("With sortie on your machine, this opens both the tunnel and the browser:\n  sortie dashboard --dir %s\n", plain(template.Quote(far)))
	}
	return nil
}

func printTunnelledPages(pages []tunnel.Page) {
	for _, page := range pages {
		if page.URL == "" {
			fmt.Printf("Job %d serves %s only on the loopback of %s, where this tunnel does not lead.\n", page.Job, plain(page.Name), plain(page.Host))
		} else {
			fmt.Printf("Job %d serves %s, through the tunnel:\n  %s\n", page.Job, plain(page.Name), plain(page.URL))
		}
	}
}

// tunnelTo serves the page from this machine, so its address outlives a server, and no port opens over there.
func tunnelTo(ctx context.Context, far *cluster.Remote, c *client.Client, asJSON bool) error {
	status, err := c.Status(ctx)
	if err != nil {
		return err
	}
	ctx, _ = untilSignal(ctx)
	page, err := dashboard.Open(c.Conn.Proxy(), log.New(io.Discard, "", 0))
	if err != nil {
		return err
	}
	defer page.Close()
	forwarder := tunnel.Forwarder{
		Dial: far.DialPage,
		Failed: func(p *tunnel.Page, err error) {
			notice("cannot reach %s of job %d: %s", plain(p.Name), p.Job, plain(err.Error()))
		},
	}
	d := directions{URL: tunnel.URL(page.Port, page.Token), Pages: forwarder.Update(ctx, tunnel.Pages(status.Jobs))}
	if asJSON {
		if err := printJSON(d); err != nil {
			return err
		}
	} else {
		fmt.Printf("The dashboard of %s is here until Ctrl-C:\n  %s\n", plain(far.String()), d.URL)
		printTunnelledPages(d.Pages)
		go func() {
			if err := tunnel.Browse(d.URL); err != nil {
				notice("no browser opened (%v); open the address yourself, or set $BROWSER", err)
			}
		}()
	}
	for patient := far.Patient(os.Stderr); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(pagesPause):
		}
		if status, err := patient.Status(ctx); err == nil && !asJSON {
			printTunnelledPages(forwarder.Update(ctx, tunnel.Pages(status.Jobs)))
		}
	}
}
