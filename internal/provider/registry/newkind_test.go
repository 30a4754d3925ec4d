package registry_test

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/provider/allocation"
	"github.com/sortie-hpc/sortie/internal/provider/registry"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/site/keys"
	"github.com/sortie-hpc/sortie/internal/site/sitefile"
	"github.com/sortie-hpc/sortie/internal/task/items"
	"github.com/sortie-hpc/sortie/internal/transport/codec"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

// This file adds a made-up batch scheduler, acme, and edits nothing else. It shows all that a new scheduler needs.

func init() { registry.Register(acmeKind) }

var acmeKind = &provider.Kind{
	Name:     "acme",
	Traits:   site.Traits{JobNoun: "Acme job", Queued: true},
	Keys:     provider.BatchKeys("#ACME", []string{"rack"}, keys.Set{"rack": keys.Option(keys.Value.Word)}),
	Check:    checkAcme,
	New:      func() provider.Provider { return acme{} },
	Programs: []string{"acme-submit"},
	Environment: &provider.Environment{
		Current: func(getenv func(string) string) (provider.Allocation, error) {
			if getenv("ACME_JOB") == "" {
				return nil, nil
			}
			return acmeJob{getenv("ACME_JOB"), strings.Fields(getenv("ACME_HOSTS"))}, nil
		},
		Granted: func(getenv func(string) string) (provider.Grant, bool) {
			return provider.Grant{JobID: getenv("ACME_JOB"), CPUs: 3}, getenv("ACME_JOB") != ""
		},
		HostVariables: func([]string) []string { return nil },
		JobPrefixes:   []string{"ACME_"},
	},
}

func checkAcme(d *keys.Draft) {
	provider.CheckBatch(d, provider.Overrides{Nodes: d.Directive("--nodes")})
	if d.Options["rack"] == "" {
		d.At("rack").Refuse("pool %s has no rack", d.Name)
	}
}

// acme implements only the methods that this test calls.
type acme struct{ provider.Provider }

func (acme) Script(block *provider.Block) (string, error) {
	d := provider.Directives{Marker: "#ACME", Omit: block.Pool.Omit}
	d.Value("rack", "--rack=", block.Pool.Options["rack"])
	body, err := block.BatchBody("")
	if err != nil {
		return "", err
	}
	return d.Script(body)
}

func (p acme) Submit(ctx context.Context, block *provider.Block, _ *wire.Access) (string, error) {
	if err := provider.SaveScript(p, block); err != nil {
		return "", err
	}
	reply, err := provider.Command{Argv: []string{"acme-submit", block.Path(provider.ScriptFile)}}.Run(ctx)
	return strings.TrimSpace(reply.Stdout), cmp.Or(err, reply.Err())
}

type acmeJob struct {
	id    string
	hosts []string
}

func (j acmeJob) Job() provider.Job                       { return provider.Job{ID: j.id, Nodes: len(j.hosts)} }
func (j acmeJob) Hosts(context.Context) ([]string, error) { return j.hosts, nil }
func (acmeJob) End(context.Context) time.Time             { return time.Unix(1234, 0) }
func (j acmeJob) Describe(plan *provider.Plan)            { plan.Hosts = j.hosts }

func (acmeJob) Launcher(_ []string, _ *provider.Plan, options, argv []string) (*exec.Cmd, error) {
	return exec.Command("acme-run", slices.Concat(options, argv)...), nil
}

func parsePool(text string) (*sitefile.File, error) {
	return sitefile.Parse(items.File{Name: "site.yaml", Text: "pools: {p: {" + text + "}}"}, nil)
}

func TestANewKindGoesFromASiteFileToASubmittedBlock(t *testing.T) {
	file, err := parsePool("provider: acme, walltime: 1h, rack: r7, directives: --nodes=2")
	if err != nil {
		t.Fatal(err)
	}
	var pool site.Pool // as a later server reads it from the journal
	if err := codec.DecodeStrictly(codec.Encode(&file.Site.Pools[0]), &pool); err != nil {
		t.Fatal(err)
	}
	if pool.Nodes != 2 || !pool.Queued() || pool.Traits().JobNoun != "Acme job" {
		t.Errorf("got %+v, with %+v", pool, pool.Traits())
	}

	block := &provider.Block{Tag: "b-1", Pool: &pool, Dir: t.TempDir()}
	const submit = "#!/bin/sh\ngrep -qx '#ACME --rack=r7' \"$1\" && echo 42\n"
	err = errors.Join(
		os.Mkdir(filepath.Dir(block.LogPath()), 0o700),
		os.WriteFile(filepath.Join(block.Dir, "acme-submit"), []byte(submit), 0o700))
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", block.Dir+":/usr/bin:/bin")
	id, err := registry.NewProvider(pool.Provider).Submit(t.Context(), block, nil)
	if id != "42" || err != nil {
		t.Errorf("got %q, %v", id, err)
	}
}

func TestANewKindsKeysAreChecked(t *testing.T) {
	for text, want := range map[string]string{
		"provider: acme, walltime: 1h":                  "pool p has no rack",
		"provider: acme, walltime: 1h, rack: a b":       "rack is one word",
		"provider: acme, walltime: 1h, rakc: a":         "did you mean rack?",
		"provider: acme, walltime: 1h, rack: a, qos: b": "qos is for slurm pools",
		"provider: acme, rack: a":                       "pool p has no walltime",
		"provider: slurm, walltime: 1h, rack: a":        "rack is for acme pools",
		"provider: acne":                                "did you mean acme?",
	} {
		if _, err := parsePool(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestWorkersStartInsideANewKindsJob(t *testing.T) {
	env := map[string]string{"ACME_JOB": "42", "ACME_HOSTS": "n1 n2"}
	getenv := func(name string) string { return env[name] }
	job, found, err := allocation.Current(getenv)
	if !found || err != nil || job.Name != "Acme job 42" || job.Nodes != 2 {
		t.Fatalf("got %+v, %v", job, err)
	}
	if grant, _ := allocation.Granted(getenv); grant.CPUs != 3 {
		t.Errorf("the grant is %+v", grant)
	}

	t.Setenv("ACME_NODE", "n1")
	command, err := job.Workers(t.Context(), &wire.Access{Dir: t.TempDir()})
	if err != nil || command.Args[0] != "acme-run" {
		t.Fatalf("got %v, %v", command, err)
	}
	plan, err := provider.ReadPlan(command.Args[len(command.Args)-1])
	if err != nil {
		t.Fatal(err)
	}
	if !slices.Contains(plan.Args, "--until=1234") || !slices.Equal(plan.Hosts, []string{"n1", "n2"}) {
		t.Errorf("the plan has the arguments %q and the hosts %q", plan.Args, plan.Hosts)
	}
	if slices.Contains(plan.Env, "ACME_NODE=n1") {
		t.Error("this node's variable would reach the other nodes")
	}
}
