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
	"path/filepath"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/cli/cmdflags"
	"github.com/sortie-hpc/sortie/internal/cli/dask"
	"github.com/sortie-hpc/sortie/internal/cli/exit"
	"github.com/sortie-hpc/sortie/internal/cli/term"
	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/client/cluster"
	"github.com/sortie-hpc/sortie/internal/client/tunnel"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/request"
)

// cleanUpTimeout bounds how long the clean-up after a failed start may take.
const cleanUpTimeout = time.Minute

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
		Long: `Start Dask's scheduler and workers, and return when the scheduler is ready. Then connect from Python
with the scheduler file that this command writes.

If no sortie cluster is up, this command starts one, which stops again when its last job ends.`,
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
	cmdflags.Add(flags, &d.Workers, request.ParseCount, "workers", "N", "Start this many Dask workers (default 1).")
	cmdflags.Add(flags, &d.Idle, request.ParseDuration, "idle", "TIME",
		"Stop Dask when it has had no work for this long (default 30m).")
	flags.StringVar(&d.file, "scheduler-file", "scheduler.json", "Write the scheduler file to this `FILE`.")
	flags.StringVar(&d.SchedulerPool, "scheduler-pool", "",
		"Run the scheduler on the pool of this `NAME` (default: the workers' pool).")
	flags.StringVar(&d.Python, "python", "",
		"Run Dask with this Python `PROGRAM`, unless the pool names one. It must have sortie-hpc[dask] installed "+
			"(default: the Python beside sortie, or python3).")

	var tasks, clusters cobra.Command
	addTaskFlags(&tasks, d.Flags)
	for _, name := range daskWorkerFlags {
		flags.AddFlag(tasks.Flag(name))
		cmdflags.SetHeading(tasks.Flag(name), "Dask's workers")
	}
	flags.Lookup("time").Usage = "Stop Dask after this long, even if it is busy (default 12h)."
	addClusterFlags(&clusters, &d.where.Flags)
	clusters.Flags().VisitAll(func(flag *pflag.Flag) {
		value := flag.Value
		flag.Value = cmdflags.Func(value.Type(), func(text string) error {
			d.upFlags = append(d.upFlags, "--"+flag.Name+"="+text)
			return value.Set(text)
		})
		flags.AddFlag(flag)
	})
	return command
}

func (d *daskStart) execute(ctx context.Context) (err error) {
	from, err := submitter()
	if err != nil {
		return err
	}
	d.dir, err = daskDir(d.where.Dir)
	if err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if err := d.check(ctx, from, self); err != nil {
		return exit.Usage(err)
	}
	up := append([]string{"up", "--dir", string(d.dir), "--report", "--until-idle"}, d.upFlags...)
	access, _, err := cluster.Up(ctx, d.where, up)
	if _, elsewhere := errors.AsType[*clusterdir.OwnedError](err); elsewhere {
		access, err = d.dir.Access()
		if err == nil && access.Embedded {
			err = exit.Usagef("the cluster in %s belongs to a `sortie run` or an executor; name another --dir", d.dir)
		}
	}
	if err != nil {
		return err
	}
	return d.launch(ctx, cluster.WaitingClient(d.dir, os.Stderr), from, access.Addresses)
}

// launch submits Dask's job and waits for the scheduler. If Dask does not come up, launch stops what it has started.
func (d *daskStart) launch(ctx context.Context, c *client.Client, from request.Context, hosts []string) error {
	// Unlike exit.UntilSignal, this does not let a second Ctrl-C cut the clean-up short. The clean-up has a deadline.
	signals := exit.Signals()
	waiting, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	go func() { giveUp(exit.Interrupted{Signal: (<-signals).(syscall.Signal)}.Code()) }()

	id, isNew, err := d.submit(waiting, c, from, hosts)
	var services []api.Service
	if err == nil {
		// The cluster exists only for Dask, so nobody will fix the site file and reload it.
		if isNew && cluster.StopsWhenIdle(d.dir) {
			go func() { giveUp(awaitPause(waiting, c, id)) }()
		}
		services, err = awaitServices(waiting, c, fmt.Sprint(id), isScheduler)
	}
	if err == nil {
		err = d.announce(ctx, id, &services[0])
	}
	if err == nil {
		noteCrowding(waiting, c, id)
		return nil
	}
	err = cmp.Or(context.Cause(waiting), err)
	ctx, cancel := context.WithTimeout(ctx, cleanUpTimeout)
	defer cancel()
	if isNew {
		return cmp.Or(stopDask(ctx, c, d.dir, id, "it did not start"), err)
	}
	return cmp.Or(downIfOnlyForDask(ctx, c, d.dir), err)
}

// awaitPause returns an error once no task of the job runs and the job's pools can get no block without a reload.
func awaitPause(ctx context.Context, c *client.Client, id task.JobID) error {
	for ctx.Err() == nil {
		if job, err := c.Job(ctx, fmt.Sprint(id)); err == nil && job.Stranded && job.Counts.Running == 0 {
			return fmt.Errorf("no block could be started, so Dask has been stopped; fix the site file, "+
				"and start it again: %s", job.Reason)
		}
		time.Sleep(250 * time.Millisecond)
	}
	return nil
}

// noteCrowding warns if no Dask worker finds room beside the scheduler. The server needs some seconds to judge that.
func noteCrowding(ctx context.Context, c *client.Client, id task.JobID) {
	for due := time.Now().Add(8 * time.Second); time.Now().Before(due); time.Sleep(100 * time.Millisecond) {
		job, err := c.Job(ctx, fmt.Sprint(id))
		if err != nil || job.Counts.Running != 1 {
			return
		}
		if job.Reason != "" {
			fmt.Fprint(os.Stderr, client.Waits(&job))
			term.Notice("no worker has started yet. If the scheduler's core leaves too few for a worker, " +
				"run `sortie dask stop`, " +
				"and start with a smaller --cpus or with --scheduler-pool")
			return
		}
	}
}

func isScheduler(s api.Service) bool { return s.Name == dask.Scheduler }

// check finds the Python to use, and reports the mistakes that can be found without a cluster.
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
		const probe = "import importlib.util as u, sys; " +
			"sys.exit(not (u.find_spec('distributed') and u.find_spec('sortie')))"
		usable := err == nil && exec.CommandContext(ctx, d.Python, "-c", probe).Run() == nil
		if !usable && !cluster.PreparesNodes(d.where) {
			return fmt.Errorf("%s cannot import both distributed and sortie; run `pip install 'sortie-hpc[dask]'`, "+
				"or name another with --python", d.Python)
		}
	}
	if _, err := d.Submission(from, "key", nil, nil); err != nil {
		return err
	}
	if !mayReplace(d.file) {
		return fmt.Errorf("%s is not a scheduler file; name another with --scheduler-file", d.file)
	}
	if _, err := os.Stat(filepath.Dir(d.file)); err != nil {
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

// submit makes Dask's job, unless a job with the same plan is running already.
func (d *daskStart) submit(
	ctx context.Context, c *client.Client, from request.Context, hosts []string,
) (_ task.JobID, isNew bool, _ error) {
	status, err := c.Status(ctx)
	if err != nil {
		return 0, false, err
	}
	job := dask.Running(status.Jobs)
	isNew = job == nil
	if isNew {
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
		taken, err := c.Job(ctx, fmt.Sprint(id)) // the job may belong to another start that ran at the same time
		job = &taken
		if err != nil {
			return id, true, err
		}
	}
	if job.Fingerprint != d.Fingerprint() {
		return 0, false, exit.Usagef("Dask is running in %s with other flags, as job %d; "+
			"run `sortie dask stop` first, or name another --dir", d.dir, job.ID)
	}
	return job.ID, isNew, nil
}

func (d *daskStart) announce(ctx context.Context, id task.JobID, scheduler *api.Service) error {
	// python/sortie/dask/_comm.py reads this address.
	content := map[string]string{"type": "Scheduler", "address": "sortie://localhost:" + string(d.dir)}
	if err := clusterdir.WriteJSON(d.file, content); err != nil {
		return err
	}
	term.Line("Dask is job %d, with its scheduler on %s. Workers join as they get cores; "+
		"`sortie tasks dask` lists them.", id, scheduler.Host)
	term.Line("In Python:  Client(scheduler_file=%q)", d.file)
	for _, page := range scheduler.Pages {
		link, err := url.Parse(page.URL)
		if err != nil {
			return err
		}
		here, _ := os.Hostname()
		term.Line("Dashboard:  %s", link)
		term.Line("From afar:  %s", tunnel.RouteTo(ctx, here, false).Command(link.Port()+":"+link.Host))
		link.Host = "localhost:" + link.Port()
		term.Line("and open:   %s", link)
	}
	term.Line("It stops after %s with no work, or with `sortie dask stop`.", task.ExactDuration(d.Idle))
	return nil
}
