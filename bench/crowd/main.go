// Crowd joins a cluster as many workers that start nothing, so that the server can be measured at a
// size that no one machine has. Each task seems to take about --time, or the N seconds of `sleep N`.
// They ride through a restart of the server, and end when the cluster goes down.
package main

import (
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"runtime/debug"
	"sync"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/task"
)

// habits are what all the workers have in common.
type habits struct {
	dir       clusterdir.Dir
	typical   time.Duration
	failEvery int64
}

func main() {
	var h habits
	flag.StringVar((*string)(&h.dir), "dir", "", "the cluster's directory")
	flag.DurationVar(&h.typical, "time", time.Second, "how long a task takes, give or take a half")
	flag.Int64Var(&h.failEvery, "fail-every", 997, "one task in so many seems to fail, or with 0 none") // a prime, so not always on the same cores
	workers, cpus := flag.Int("workers", 1000, "how many join"), flag.Int("cpus", 16, "the cores of each")
	flag.Parse()
	if _, err := h.dir.Access(); err != nil {
		log.Fatal(err)
	}
	debug.SetGCPercent(400) // the crowd shares its cores with the server
	var all sync.WaitGroup
	for number := range *workers {
		host := fmt.Sprint("node", number+1)
		w := &worker{
			habits: &h, random: rand.New(rand.NewPCG(uint64(number), 0)), freeAt: make([]time.Time, *cpus), held: map[protocol.AttemptID]*attempt{},
			sleeps:   map[task.JobID]time.Duration{},
			identity: protocol.Identity{Token: host, Host: host, Size: placement.Size{CPUs: *cpus, Mem: int64(*cpus) << 31}},
		}
		all.Go(w.stayConnected)
	}
	all.Wait()
}
