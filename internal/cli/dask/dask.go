// Package dask describes the job of `sortie dask start`: Dask's scheduler and workers, which all run as services. The
// code that they run is in python/sortie/dask. Start with [Plan.Submission].
package dask

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/system/inherit"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/request"
	"github.com/sortie-hpc/sortie/internal/transport/codec"
)

// The names of the job and of its first step.
const (
	JobName   = "dask"
	Scheduler = "scheduler"
)

const fingerprintPrefix = "dask-"

// The scheduler ends the whole job by exiting with one of these codes. So the scheduler needs no connection to the
// server, and its worker keeps the report while the server is away.
const (
	exitShutDown = 0
	exitIdle     = 3
)

// inPython is a script that runs its arguments with the pool's Python, or else with the Python in $0.
const inPython = `exec "${SORTIE_PYTHON:-$0}" "$@"`

// Plan is what the user asks for.
type Plan struct {
	Workers       int
	Flags         request.Options // of each worker
	SchedulerPool string
	Idle          time.Duration
	Python        string
}

// Fingerprint is equal for equal plans.
func (p *Plan) Fingerprint() string {
	return fmt.Sprintf("%s%.8x", fingerprintPrefix, sha256.Sum256(codec.Encode(p)))
}

// newest returns the newest Dask job, or an empty job.
func newest(jobs []api.Job) api.Job {
	for _, job := range slices.Backward(jobs) {
		if strings.HasPrefix(job.Fingerprint, fingerprintPrefix) {
			return job
		}
	}
	return api.Job{}
}

// Running returns the Dask job that has not ended, or nil.
func Running(jobs []api.Job) *api.Job {
	job := newest(slices.DeleteFunc(slices.Clone(jobs), func(job api.Job) bool { return job.State.Final() }))
	if job.ID == 0 {
		return nil
	}
	return &job
}

// Submission makes Dask's job, given the cluster's existing jobs and the server's addresses.
//
// Two submissions that are made at the same time get the same client id, so the server takes the second for a repeat of
// the first, and only one Dask starts.
func (p *Plan) Submission(from request.Context, key string, hosts []string, jobs []api.Job) (*task.Submission, error) {
	module := func(role, flag string) []string {
		argv := []string{"/bin/sh", "-c", inPython, p.Python, "-m", "sortie.dask._main", role, flag}
		for _, host := range hosts {
			argv = append(argv, "--host="+host)
		}
		return argv
	}
	service := func(name string, flags request.Options) request.Options {
		flags["service"], flags["name"] = []string{"true"}, []string{name}
		flags["env"] = slices.Concat(flags["env"], []string{"SORTIE_DASK_KEY=" + key})
		return flags
	}

	flags := service("worker", maps.Clone(p.Flags))
	flags["array"] = []string{fmt.Sprint("0-", p.Workers-1)}
	memory, _ := request.ParseBytes(strings.Join(flags["mem"], "")) // Build reports a fault
	worker, workers, err := request.Build(flags, module("worker", fmt.Sprint("--memory=", memory)), from)
	if err != nil {
		return nil, err
	}
	worker.After, workers.Step = []int{0}, 1

	flags = request.Options{
		"time": p.Flags["time"], "env": p.Flags["env"], "pool": p.Flags["pool"], "container": p.Flags["container"],
	}
	if p.SchedulerPool != "" {
		flags["pool"] = []string{p.SchedulerPool}
	}
	argv := module(Scheduler, fmt.Sprint("--idle=", p.Idle.Seconds()))
	scheduler, one, err := request.Build(service(Scheduler, flags), argv, from)
	scheduler.FatalExits = map[int]string{
		exitShutDown: "a client shut it down",
		exitIdle:     "it had no work for " + task.ExactDuration(p.Idle),
	}
	return &task.Submission{
		Client: fmt.Sprint("dask-after-", newest(jobs).ID),
		Job: &task.Job{
			Name: JobName, Cwd: from.Cwd, Env: from.Env, Settings: inherit.Own(), Fingerprint: p.Fingerprint(),
		},
		Steps: []task.Step{scheduler, worker}, Batches: []task.Batch{one, workers},
	}, err
}

// KeyOf returns the Dask key of a cluster's directory, and makes the key on the first call. The key never changes, so
// it suits whichever Dask job runs.
func KeyOf(dir clusterdir.Dir) (string, error) {
	fresh, err := NewKey()
	err = cmp.Or(err, clusterdir.WriteOnce(dir.DaskKey(), []byte(fresh)))
	if err != nil {
		return "", err
	}
	key, err := os.ReadFile(dir.DaskKey())
	return string(key), err
}

// NewKey makes a certificate and its private key, in PEM. Unlike the cluster's own certificate, OpenSSL accepts this
// one as an authority, which is the only way in which Dask can check its peers.
func NewKey() (string, error) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return "", err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "sortie-dask"}, IsCA: true, BasicConstraintsValid: true,
		KeyUsage:  x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
		NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, 12, 31, 0, 0, 0, 0, time.UTC), // nodes have bad clocks
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	if err != nil {
		return "", err
	}
	secret, err := x509.MarshalPKCS8PrivateKey(private)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})) +
		string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: secret})), err
}
