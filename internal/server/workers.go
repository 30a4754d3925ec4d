package server

import (
	"context"
	"net/http"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/protocol"
)

const (
	// leaseTime is how long a worker samples its load after it was last asked. It is renewed when
	// half is over, so watching costs a worker one message in that time, however many watch.
	leaseTime = 20 * time.Second
	// sampleLife lets a sample stand in for two that are late.
	sampleLife = 3 * protocol.SampleInterval
	// samplePatience is how long a worker's first sample is waited for, by those who wait.
	samplePatience = 2 * time.Second
)

type sample struct {
	load *api.Load
	at   time.Time
}

// lease is the time in which a worker has been asked to sample.
type lease struct{ began, ends time.Time }

func (l *link) renewLease(now time.Time) {
	if now.After(l.lease.ends) {
		l.lease.began = now
	}
	if l.lease.ends.Sub(now) < leaseTime/2 {
		l.lease.ends = now.Add(leaseTime)
		l.send(item{sampleFor: leaseTime})
	}
}

func (l *link) load() *api.Load {
	if latest := l.sample.Load(); latest != nil && time.Since(latest.at) < sampleLife {
		return latest.load
	}
	return nil
}

func (s *Server) getWorkers(r *http.Request) (any, error) {
	if err := checkNumbers(r, "wait", "load"); err != nil {
		return nil, err
	}
	wait := number(r, "wait") > 0
	return s.sampledWorkers(r.Context(), wait || number(r, "load") > 0, wait)
}

// sampledWorkers lists the workers, and can have them sample their load. It can wait for those that have only just begun to.
func (s *Server) sampledWorkers(ctx context.Context, sample, wait bool) ([]api.Worker, error) {
	workers := []api.Worker{}
	var links []*link
	var due []time.Time
	err := s.ask(ctx, func() {
		now := time.Now()
		for _, w := range s.core.WorkerViews() {
			l, began := s.links[placement.WorkerID(w.ID)], time.Time{}
			if l != nil && sample {
				l.renewLease(now)
				began = l.lease.began
			}
			workers, links, due = append(workers, w.Worker), append(links, l), append(due, began.Add(samplePatience))
		}
	})
	if err != nil {
		return nil, err
	}
	for i, l := range links {
		if l == nil {
			continue
		}
		for wait && l.load() == nil && time.Now().Before(due[i]) && ctx.Err() == nil {
			time.Sleep(10 * time.Millisecond)
		}
		workers[i].Load = l.load()
	}
	return workers, nil
}
