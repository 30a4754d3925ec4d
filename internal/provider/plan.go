package provider

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"strings"
)

const hostsEnding = ".hosts"

// Plan is what each node of an allocation needs to start its worker. It is saved as a private file in the
// cluster's directory, because launchers such as pbsdsh pass on neither the environment nor standard input.
type Plan struct {
	Path string `json:"-"`

	Provider string   `json:"provider"` // the name of the scheduler's [Kind]
	Args     []string `json:"args"`     // the arguments of sortie
	Env      []string `json:"env"`
	// Log, if given, is the file to which the workers append their output.
	Log string `json:"log,omitempty"`
	// Hosts and the CPUs of each are given if a node cannot find out its own share.
	Hosts []string `json:"hosts,omitempty"`
	CPUs  []int    `json:"cpus,omitempty"`
	// Claim, if given, is a file name. The first process on a node to create it becomes the worker.
	Claim string `json:"claim,omitempty"`
}

// OncePerNode makes sure that each node gets one worker, even if the launcher starts several processes there.
func (p *Plan) OncePerNode() { p.Claim = "sortie-" + rand.Text() }

// Write saves the plan at its path.
func (p *Plan) Write() error {
	text, _ := json.Marshal(p) // strings and numbers cannot fail
	return os.WriteFile(p.Path, text, 0o600)
}

// WriteHosts lists the plan's hosts in a file beside it, and returns that file's path.
func (p *Plan) WriteHosts() (string, error) {
	path := p.Path + hostsEnding
	return path, os.WriteFile(path, []byte(strings.Join(p.Hosts, "\n")+"\n"), 0o600)
}

// ReadPlan reads what [Plan.Write] saved.
func ReadPlan(path string) (*Plan, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		host, _ := os.Hostname()
		return nil, fmt.Errorf(
			"%s cannot read the cluster's directory: %w; name one that all nodes see with --dir", host, err)
	}
	plan := &Plan{Path: path}
	return plan, json.Unmarshal(text, plan)
}
