package node

import (
	"io"
	"log"
	"os"
	"sync"
	"time"

	"github.com/sortie-hpc/sortie/internal/system/hardware"
	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/system/program"
)

const (
	// sampleTimeout is how long a sample waits for the GPUs' figures. Slower ones go with the next.
	sampleTimeout = time.Second
	// queryTimeout is how long nvidia-smi may run. A driver that is not kept loaded takes a second or so for each card.
	queryTimeout = 15 * time.Second
)

// GPUMeter measures the load of a node's GPUs, for one goroutine at a time.
type GPUMeter struct {
	Node   *Node
	Reaper *process.Reaper
	Host   string
	MaxAge time.Duration // of a reading that is still given out

	// At most one reading is under way, so a hung driver blocks only one goroutine and one process.
	underway  chan gpuReading
	latest    gpuReading
	complaint sync.Once
}

type gpuReading struct {
	hardware.GPULoad
	at time.Time
}

// Read returns the load of the GPUs with some ids, as far as it is known within sampleTimeout.
func (m *GPUMeter) Read(held []string) hardware.GPULoad {
	if len(held) == 0 {
		return hardware.GPULoad{Busy: new(0.0), Mem: new(int64(0))}
	}
	if len(m.underway) > 0 { // it came too late for the last sample
		m.latest, m.underway = <-m.underway, nil
	}
	if m.underway == nil {
		m.underway = make(chan gpuReading, 1)
		go func(into chan<- gpuReading) {
			load := m.Node.hardware.Load(held, m.queryNVIDIA)
			into <- gpuReading{load, time.Now()}
		}(m.underway)
	}
	select {
	case m.latest = <-m.underway:
		m.underway = nil
	case <-time.After(sampleTimeout):
	}
	if time.Since(m.latest.at) > m.MaxAge {
		return hardware.GPULoad{}
	}
	return m.latest.GPULoad
}

// queryNVIDIA returns only when nvidia-smi has exited, which even a killed one may never do.
func (m *GPUMeter) queryNVIDIA() string {
	complain := func(fault any) {
		m.complaint.Do(func() {
			log.Printf("worker on %s: the GPUs' load is unknown, as nvidia-smi %v", m.Host, fault)
		})
	}
	path := program.Search("nvidia-smi", os.Getenv("PATH"), "/")
	if path == "" {
		complain("is not on its PATH")
		return ""
	}
	output, theirs, err := os.Pipe()
	if err != nil {
		return ""
	}
	defer output.Close()
	child, err := m.Reaper.Start(&process.Spec{
		Path: path, Argv: append([]string{path}, hardware.LoadQuery...), Env: os.Environ(), Dir: "/",
		Files: []uintptr{process.Null(), theirs.Fd(), theirs.Fd()},
	})
	_ = theirs.Close()
	if err != nil {
		complain("did not start: " + err.Error())
		return ""
	}
	child.ExcludeFromMeter()
	defer process.Release(false, child)
	defer time.AfterFunc(queryTimeout, child.Kill).Stop()
	_ = output.SetDeadline(time.Now().Add(queryTimeout))
	answer, _ := io.ReadAll(output)
	child.WaitAsProxy(0)
	if child.Exit().Code != 0 {
		complain(child.Exit()) // what it says of the other cards still counts
	}
	return string(answer)
}
