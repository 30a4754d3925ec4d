// Crowd joins a cluster as many workers that start nothing, so that the server can be measured at a
// size that no one machine has. Each task seems to take about --time, or the N seconds of `sleep N`.
// The workers ride through a restart of the server, and end when the cluster goes down.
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
	"github.com/sortie-hpc/sortie/internal/worker/uplink/mailbox"
)

// options are what all the workers have in common.
type options struct {
	dir       clusterdir.Dir
	typical   time.Duration
	failEvery int64
}

func main() {
	var o options
	flag.StringVar((*string)(&o.dir), "dir", "", "the cluster's directory")
	flag.DurationVar(&o.typical, "time", time.Second, "how long a task takes, give or take a half")
	// The default is a prime, so that the failures do not always fall on the same cores.
	flag.Int64Var(&o.failEvery, "fail-every", 997, "one task in so many seems to fail, or with 0 none")
	workers := flag.Int("workers", 1000, "how many workers join")
	cpus := flag.Int("cpus", 16, "how many cores each worker has")
	flag.Parse()
	if _, err := o.dir.Access(); err != nil {
		log.Fatal(err)
	}
	debug.SetGCPercent(400) // the crowd shares its cores with the server
	var all sync.WaitGroup
	for number := range *workers {
		host := fmt.Sprint("node", number+1)
		size := placement.Size{CPUs: *cpus, Mem: int64(*cpus) << 31}
		w := &worker{
			options: &o, random: rand.New(rand.NewPCG(uint64(number), 0)),
			freeAt: make([]time.Time, *cpus), sleeps: map[task.JobID]time.Duration{},
			mailbox: mailbox.New(protocol.Identity{Token: host, Host: host, Size: size}),
		}
		all.Go(w.stayConnected)
	}
	all.Wait()
}
