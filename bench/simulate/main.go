// Simulate runs a campaign on a simulated machine through the real core, and prints how it went as JSON.
package main

import (
	"encoding/json"
	"flag"
	"log"
	"os"

	"github.com/sortie-hpc/sortie/internal/sim"
)

func main() {
	var machine sim.Machine
	flag.IntVar(&machine.Nodes, "nodes", 10_000, "how many nodes the machine has")
	flag.IntVar(&machine.Cores, "cores", 128, "how many cores each node has")
	tasks := flag.Int("tasks", 10_000_000, "how many tasks are submitted")
	seed := flag.Uint64("seed", 1, "the seed for the tasks' needs and lengths")
	flag.Parse()
	campaign, err := machine.Run(*tasks, *seed)
	if err == nil {
		err = json.NewEncoder(os.Stdout).Encode(campaign)
	}
	if err != nil {
		log.Fatal(err)
	}
}
