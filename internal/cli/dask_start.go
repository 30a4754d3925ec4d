package cli

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/cli/dask"
	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/client/cluster"
	"github.com/sortie-hpc/sortie/internal/client/tunnel"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/request"
)

// cleanUpPatience bounds the undoing of a start that has failed.
const cleanUpPatience = time.Minute

// daskWorkerFlags are the task flags that make sense for a Dask worker.
var daskWorkerFlags = []string{"cpus", "mem", "gpus", "exclusive", "time", "pool", "needs", "env", "container"}

// daskStart is one `sortie dask start`.
type daskStart struct {
	dask.Plan
	where   cluster.Options
	upFlags []string // the cluster flags, as they were given
	file    string
	dir     clusterdir.Dir
}

func daskStartCommand() *cobra.Command {
	d := daskStart{Plan: dask.Plan{Workers: 1, Flags: request.Options{}, Idle: 30 * time.Minute}}
	command := &cobra.Command{
		Use:   "start",
		Short: "Start Dask's scheduler and workers, and write a scheduler file",
		Long: `Start Dask's scheduler and workers as services, and return when the scheduler is ready.

If the cluster is not up, this starts it, and it then stops with its last job.`,
		Example: `  sortie dask start --workers 8 --cpus 4 --mem 16G --site site.yaml
  python -c 'from distributed import Client; print(Client(scheduler_file="scheduler.json"))'`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			d.where.Dir, d.where.Notices = givenDir(command), os.Stderr
			return d.execute(command.Context())
		},
	}
	flags := command.Flags()
	flags.SortFlags = false
	addFlag(flags, &d.Workers, request.ParseCount, "workers", "N", "how many Dask workers (default 1)")
	addFlag(flags, &d.Idle, request.ParseDuration, "idle", "TIME", "stop after this long with no work (default 30m)")
	flags.StringVar(&d.file, "scheduler-file", "scheduler.json", "the `FILE` to write for Client(scheduler_file=...)")
	flags.StringVar(&d.SchedulerPool, "scheduler-pool", "", "run the scheduler on the pool of this `NAME` (default: as the workers)")
	flags.StringVar(&d.Python, "python", "", "the `PROGRAM` that has sortie-hpc[dask], unless the pool names one (default: the one beside sortie, or python3)")

	var tasks, clusters cobra.Command
	addTaskFlags(&tasks, d.Flags)
	for _, name := range daskWorkerFlags {
		flags.AddFlag(tasks.Flag(name))
		setHeading(tasks.Flag(name), "Dask's workers")
	}
	flags.Lookup("time").Usage = "stop after this long, busy or not (default 12h)"
	addClusterFlags(&clusters, &d.where.Flags)
	clusters.Flags().VisitAll(func(flag *pflag.Flag) {
		value := flag.Value
		flag.Value = parsed{value.Type(), func(text string) error {
			d.upFlags = append(d.upFlags, "--"+flag.Name+"="+text)
			return value.Set(text)
		}}
		flags.AddFlag(flag)
	})
	return command
}

func (d *daskStart) execute(ctx context.Context) (err error) {
	from, err := submitter()
	if err != nil {
		return err
	}
	if d.dir, err = daskDir(d.where.Dir); err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if err := d.check(ctx, from, self); err != nil {
		return usageError{err}
	}
	access, _, err := cluster.Up(ctx, d.where, slices.Concat([]string{"up", "--dir", string(d.dir), "--report", "--until-idle"}, d.upFlags))
	if _, elsewhere := errors.AsType[*clusterdir.OwnedError](err); elsewhere {
		if access, err = d.dir.Access(); err == nil && access.Embedded {
			err = usagef("the cluster in %s belongs to a `sortie run` or an executor; name another --dir", d.dir)
		}
	}
	if err != nil {
		return err
	}
	return d.launch(ctx, cluster.Patient(d.dir, os.Stderr), from, access.Addresses)
}

// launch takes back what it has started, if Dask does not come up.
func (d *daskStart) launch(ctx context.Context, c *client.Client, from request.Context, hosts []string) error {
	// Unlike untilSignal, this lets no second Ctrl-C cut the clean-up short, which has a deadline instead.
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) {
		signal.Notify(signals, syscall.SIGHUP)
	}
	waiting, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	go func() { giveUp(interrupted{(<-signals).(syscall.Signal)}.code()) }()

	id, isNew, err := d.submit(waiting, c, from, hosts)
	if err == nil {
		if isNew && cluster.StopsWhenIdle(d.dir) { // nobody is there to mend the site and reload it
			go func() { giveUp(awaitPause(waiting, c, id)) }()
		}
		var services []api.Service
		if services, err = awaitServices(waiting, c, fmt.Sprint(id), isScheduler); err == nil {
			if err = d.announce(ctx, id, &services[0]); err == nil {
				noteCrowding(waiting, c, id)
				return nil
			}
		}
	}
	err = cmp.Or(context.Cause(waiting), err)
	ctx, cancel := context.WithTimeout(ctx, cleanUpPatience)
	defer cancel()
	if isNew {
		return cmp.Or(stopDask(ctx, c, d.dir, id, "it did not start"), err)
	}
	return cmp.Or(downIfDasks(ctx, c, d.dir), err)
}

// awaitPause returns why, once nothing of a job runs and only a reload could get it a block.
func awaitPause(ctx context.Context, c *client.Client, id task.JobID) error {
	for ctx.Err() == nil {
		if job, err := c.Job(ctx, fmt.Sprint(id)); err == nil && job.Stranded && job.Counts.Running == 0 {
			return fmt.Errorf("no block can be had for Dask, so it is stopped; mend the site file, and start it again: %s", job.Reason)
		}
		time.Sleep(250 * time.Millisecond)
	}
	return nil
}

// noteCrowding says so, if no worker finds room beside the scheduler. The server takes some seconds to judge that.
func noteCrowding(ctx context.Context, c *client.Client, id task.JobID) {
	for due := time.Now().Add(8 * time.Second); time.Now().Before(due); time.Sleep(100 * time.Millisecond) {
		job, err := c.Job(ctx, fmt.Sprint(id))
		if err != nil || job.Counts.Running != 1 {
			return
		} else if job.Reason != "" {
			fmt.Fprint(os.Stderr, client.Waits(&job))
			notice("no worker has started yet. If the scheduler's core is in the way, run `sortie dask stop`, and start with a smaller --cpus or with --scheduler-pool")
			return
		}
	}
}

func isScheduler(s api.Service) bool { return s.Name == dask.Scheduler }

// check finds the Python, and the faults that need no cluster.
func (d *daskStart) check(ctx context.Context, from request.Context, self string) error {
	if d.Workers > task.MaxServices {
		return fmt.Errorf("--workers is at most %d; give each more --cpus", task.MaxServices)
	}
	if d.Python == "" {
		beside, _ := exec.LookPath(filepath.Join(filepath.Dir(self), "python3"))
		d.Python = cmp.Or(beside, "python3")
	}
	if d.Flags["container"] == nil {
		found, err := exec.LookPath(d.Python)
		if err == nil {
			d.Python, err = filepath.Abs(found)
		}
		const probe = "import importlib.util as u, sys; sys.exit(not (u.find_spec('distributed') and u.find_spec('sortie')))"
		if (err != nil || exec.CommandContext(ctx, d.Python, "-c", probe).Run() != nil) && !cluster.PreparesNodes(d.where) {
			return fmt.Errorf("%s cannot import both distributed and sortie; run `pip install 'sortie-hpc[dask]'`, or name another with --python", d.Python)
		}
	}
	if _, err := d.Submission(from, "key", nil, nil); err != nil {
		return err
	}
	if !mayReplace(d.file) {
		return fmt.Errorf("%s is not a scheduler file; name another with --scheduler-file", d.file)
	} else if _, err := os.Stat(filepath.Dir(d.file)); err != nil {
		return fmt.Errorf("--scheduler-file: there is no directory %s; create it first", filepath.Dir(d.file))
	}
	return nil
}

// mayReplace reports whether a file is missing, or is what a scheduler has written or begun to write.
func mayReplace(file string) bool {
	info, err := os.Stat(file)
	if err != nil || !info.Mode().IsRegular() {
		return err != nil
	}
	text, _ := os.ReadFile(file)
	return len(text) == 0 || (text[0] == '{' && (!json.Valid(text) || bytes.Contains(text, []byte(`"address"`))))
}

// submit makes the job, unless the same is running already.
func (d *daskStart) submit(ctx context.Context, c *client.Client, from request.Context, hosts []string) (_ task.JobID, isNew bool, _ error) {
	status, err := c.Status(ctx)
	if err != nil {
		return 0, false, err
	}
	job := dask.Running(status.Jobs)
	if isNew = job == nil; isNew {
		key, err := dask.KeyOf(d.dir)
		if err != nil {
			return 0, false, err
		}
		submission, err := d.Submission(from, key, hosts, status.Jobs)
		if err != nil {
			return 0, false, err
		}
		id, err := c.Submit(ctx, *submission)
		if err != nil {
			return 0, false, err
		}
		taken, err := c.Job(ctx, fmt.Sprint(id)) // it may be that of another start
		if job = &taken; err != nil {
			return id, true, err
		}
	}
	if job.Fingerprint != d.Fingerprint() {
		return 0, false, usagef("Dask is running in %s with other flags, as job %d; run `sortie dask stop` first, or name another --dir", d.dir, job.ID)
	}
	return job.ID, isNew, nil
}

func (d *daskStart) announce(ctx context.Context, id task.JobID, scheduler *api.Service) error {
	// python/sortie/dask/_comm.py reads this address.
	if err := clusterdir.WriteJSON(d.file, map[string]string{"type": "Scheduler", "address": "sortie://localhost:" + string(d.dir)}); err != nil {
		return err
	}
	fmt.Printf("Dask is job %d, with its scheduler on %s. Workers join as they get cores; `sortie tasks dask` lists them.\n", id, plain(scheduler.Host))
	fmt.Printf("In Python:  Client(scheduler_file=%q)\n", d.file)
	for _, page := range scheduler.Pages {
		link, err := url.Parse(page.URL)
		if err != nil {
			return err
		}
		here, _ := os.Hostname()
		fmt.Printf("Dashboard:  %s\n", link)
		fmt.Printf("From afar:  %s\n", tunnel.RouteTo(ctx, here, false).Command(link.Port()+":"+link.Host))
		link.Host = "localhost:" + link.Port()
		fmt.Printf("and open:   %s\n", link)
	}
	fmt.Printf("It stops after %s with no work, or with `sortie dask stop`.\n", d.IdleText())
	return nil
}
