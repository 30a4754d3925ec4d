package api

import (
	"time"

	"github.com/sortie-hpc/sortie/internal/task"
)

// The types of this file are for the dashboard's own page alone, and may change with it.

// Overview is what every view of the page needs. It lists only the unfinished jobs and the newest ones.
type Overview struct {
	Status
	Dir      string      `json:"dir"`
	Now      time.Time   `json:"now"`
	AllJobs  int         `json:"all_jobs"`
	Counts   task.Counts `json:"counts"`
	Workers  int         `json:"workers"`
	CPUs     int         `json:"cpus"`
	UsedCPUs int         `json:"used_cpus"`
}

// Timeline says what ran where between two times, in Unix seconds. It has Bars, or a Grid if there would be too many.
type Timeline struct {
	From      float64 `json:"from"`
	To        float64 `json:"to"`
	Lanes     []Lane  `json:"lanes"`
	FirstLane int     `json:"first_lane"`
	AllLanes  int     `json:"all_lanes"`
	Bars      []Bar   `json:"bars"`
	Grid      *Grid   `json:"grid"`
	// These are mean counts of cores, in equal intervals of time. Busy leaves out the tasks that are still running.
	Paid []float64 `json:"paid"`
	Used []float64 `json:"used"`
	Busy []float64 `json:"busy"`
}

// Lane is one node of a timeline.
type Lane struct {
	Host     string       `json:"host"`
	Cores    int          `json:"cores"`
	Uptimes  [][2]float64 `json:"stays,omitempty"`     // when the node had a worker
	StartUps [][2]float64 `json:"start_ups,omitempty"` // when the node was paid for and had no worker yet
}

// Bar is one attempt on neighbouring cores of a lane, or several very short attempts that follow each other.
type Bar struct {
	Lane     int          `json:"lane"`
	Core     int          `json:"core"`
	Cores    int          `json:"cores"`
	From     float64      `json:"from"`
	To       float64      `json:"to"`
	Job      task.JobID   `json:"job"`
	Ordinal  task.Ordinal `json:"ordinal"`
	Task     string       `json:"task"` // its name, unless its job was forgotten
	Attempts int          `json:"attempts"`
	Outcome  string       `json:"outcome"`
}

// FailedCell marks a cell of a [Grid] in which an attempt failed.
const FailedCell = 0x80

// Grid has a cell for each column of each row: 0 with no worker, or else 1 + the percentage of cores in use.
type Grid struct {
	Columns     int    `json:"columns"`
	RowsPerLane int    `json:"rows_per_lane"`
	LanesPerRow int    `json:"lanes_per_row"`
	Cells       []byte `json:"cells"`
}

// Saved is all that the page of `sortie report` holds.
type Saved struct {
	Report   Report   `json:"report"`
	Overview Overview `json:"overview"`
	Timeline Timeline `json:"timeline"`
	Blocks   []Block  `json:"blocks"`
}
