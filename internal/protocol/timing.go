package protocol

import (
	"time"
)

// LeaveMargin is how long before its block's end a worker ends its tasks, so that their reports
// still arrive and the block never runs over.
const LeaveMargin = 3 * time.Second

// SilenceTimeout is how long a worker may say nothing before its tasks run elsewhere.
const SilenceTimeout = 20 * time.Second

// Heartbeat is the longest that either side stays silent.
const Heartbeat = 3 * time.Second

// SampleInterval is shorter than [Heartbeat], so that samples take the place of heartbeats.
const SampleInterval = 2 * time.Second
