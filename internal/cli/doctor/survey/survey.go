// Package survey is the part of the doctor that runs on the nodes, as a task. Start with [Answer].
package survey

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/sortie-hpc/sortie/internal/system/hardware"
)

// Mark starts each line that holds an answer. Container runtimes and launchers print lines of their own.
const Mark = "sortie-survey "

// Question is what a node is asked. Each part that is given is answered.
type Question struct {
	Paths     []string `json:"paths,omitempty"`     // which of them exist?
	Programs  []string `json:"programs,omitempty"`  // where are they on PATH?
	Variables []string `json:"variables,omitempty"` // what do they hold?
	Server    []string `json:"server,omitempty"`    // which of these HOST:PORT answer?
	// Peers are the interfaces of every node, by host. The first rank listens, and the other ranks dial it.
	Peers map[string][]Interface `json:"peers,omitempty"`
	// Files maps paths to the texts that are to be written there.
	Files map[string]string `json:"files,omitempty"`
}

// Node is a node's answer.
type Node struct {
	Host string `json:"host"`
	// CPUs and GPUs are what the hardware has for a task that takes the whole node.
	CPUs       int         `json:"cpus"`
	GPUs       int         `json:"gpus"`
	GPUChoice  []string    `json:"gpu_choice"` // the K=V that choose the task's devices
	Interfaces []Interface `json:"interfaces"`
	RDMA       []string    `json:"rdma"` // active ports, as in mlx5_0:1

	Paths     map[string]bool   `json:"paths"`
	Programs  map[string]string `json:"programs"`
	Variables map[string]string `json:"variables"`
	// Server, by address, and Peer, by interface, say why there was no connection. They hold "" if there was one.
	Server   map[string]string `json:"server"`
	Peer     map[string]string `json:"peer"`
	PeerHost string            `json:"peer_host"`
}

// Answer reads a question in JSON, and prints this node's answer on one line.
func Answer(ctx context.Context, question string, out io.Writer) error {
	var q Question
	if err := json.Unmarshal([]byte(question), &q); err != nil {
		return err
	}
	node := Node{
		Interfaces: interfaces(), RDMA: rdmaPorts(),
		Paths: map[string]bool{}, Programs: map[string]string{}, Variables: map[string]string{},
	}
	node.Host, _ = os.Hostname()
	for _, path := range q.Paths {
		_, err := os.Stat(path)
		node.Paths[path] = err == nil
	}
	for _, program := range q.Programs {
		node.Programs[program], _ = exec.LookPath(program)
	}
	for _, name := range q.Variables {
		node.Variables[name] = os.Getenv(name)
	}
	if err := writeFiles(q.Files); err != nil {
		return err
	}
	if err := node.measure(); err != nil {
		return err
	}
	node.Server = dialAll(ctx, q.Server)
	if q.Peers != nil {
		if err := node.dialFirstRank(ctx, q.Peers); err != nil {
			return err
		}
	}
	text, _ := json.Marshal(node) // strings and numbers cannot fail
	_, err := fmt.Fprintf(out, "%s%s\n", Mark, text)
	return err
}

// writeFiles writes texts to their paths, where only the owner can read them.
func writeFiles(files map[string]string) error {
	for path, text := range files {
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return err
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			return err
		}
	}
	return nil
}

// measure finds the hardware without the GPU variables, because those say only what the worker believes.
func (n *Node) measure() error {
	for _, name := range hardware.GPUVariables {
		if value, set := os.LookupEnv(name); set {
			n.GPUChoice = append(n.GPUChoice, name+"="+value)
			_ = os.Unsetenv(name)
		}
	}
	found, err := hardware.Detect()
	n.CPUs, n.GPUs = found.CPUs, len(found.GPUs)
	return err
}

// Parse picks the answers out of a task's output.
func Parse[T any](output string) (answers []T) {
	for line := range strings.Lines(output) {
		var answer T
		_, text, marked := strings.Cut(line, Mark)
		if err := json.Unmarshal([]byte(text), &answer); marked && err == nil {
			answers = append(answers, answer)
		}
	}
	return answers
}
