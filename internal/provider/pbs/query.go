package pbs

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/provider"
)

// Query implements [provider.Provider], with one qstat for all the blocks that have an id. Only the list of every
// user's jobs shows job names in full. That list is long, so it is fetched only to find a block by its tag,
// or when there is no block to ask about.
func (p Provider) Query(ctx context.Context, prefix string, blocks []*provider.Block) ([]provider.Status, error) {
	var listed []provider.Status
	for _, question := range questionsFor(blocks) {
		statuses, err := p.qstat(ctx, question)
		if err != nil {
			return nil, err
		}
		listed = append(listed, statuses...)
	}
	answer, missing := provider.Match(listed, prefix, blocks, sameID)
	return append(answer, p.history(ctx, missing)...), nil
}

// question asks about some jobs, or with no ids about all jobs of one server. The default server is "".
type question struct {
	ids    []string
	server string
}

func questionsFor(blocks []*provider.Block) (questions []question) {
	var ids, servers []string
	for _, block := range blocks {
		if block.SchedulerID != "" {
			ids = append(ids, block.SchedulerID)
		} else if _, server, _ := strings.Cut(block.Pool.Partition, "@"); !slices.Contains(servers, server) {
			servers = append(servers, server)
			questions = append(questions, question{server: server})
		}
	}
	if len(ids) > 0 || len(questions) == 0 {
		questions = append(questions, question{ids: ids})
	}
	return questions
}

// qstat returns a complete answer or an error. If the JSON is broken or leaves jobs out, it asks again for text,
// which is also the only format of Torque and of old releases.
func (p Provider) qstat(ctx context.Context, q question, options ...string) (listed []provider.Status, failure error) {
	formats := [][]string{{"-E", "-F", "json"}, nil} // without -E, OpenPBS prints only the first job
	if p.torque {
		formats = formats[1:]
	}
	if q.server != "" {
		options = append(options, "@"+q.server)
	}
	var jobs []job
	for _, format := range formats {
		argv := slices.Concat([]string{"qstat", "-f"}, format, options, q.ids)
		reply, err := provider.Command{Argv: argv}.Run(ctx)
		if err != nil {
			return nil, err
		}
		jobs, failure = readJobs(reply, q.ids, format != nil)
		if failure == nil || strings.Contains(reply.Stderr, "cannot connect") {
			break
		}
	}
	for _, j := range jobs {
		listed = append(listed, j.status())
	}
	return listed, failure
}

// readJobs fails unless the reply mentions each id. The exit code is no help, because it is not 0 as soon as
// a single job has gone.
func readJobs(reply provider.Reply, ids []string, inJSON bool) (jobs []job, err error) {
	if inJSON {
		jobs, err = parseJSON(reply.Stdout)
	} else {
		jobs = parseText(reply.Stdout)
	}
	if err != nil {
		return nil, cmp.Or(reply.Err(), err)
	}
	if len(ids) == 0 {
		return jobs, reply.Err()
	}
	mentioned := parseGone(reply.Stderr)
	for _, j := range jobs {
		mentioned = append(mentioned, j["id"])
	}
	for _, id := range ids {
		if !slices.ContainsFunc(mentioned, func(other string) bool { return sameID(id, other) }) {
			return nil, cmp.Or(reply.Err(), fmt.Errorf("qstat said nothing of job %s", id))
		}
	}
	return jobs, nil
}

// history asks how the blocks that are no longer listed ended. A server may keep no history, so this never fails.
func (p Provider) history(ctx context.Context, blocks []*provider.Block) []provider.Status {
	q := question{ids: provider.IDs(blocks)}
	if p.torque || len(q.ids) == 0 { // Torque lists ended jobs with the others
		return nil
	}
	ctx, cancel := provider.Briefly(ctx)
	defer cancel()
	listed, _ := p.qstat(ctx, q, "-x")
	ended, _ := provider.Match(listed, "", blocks, sameID)
	return ended
}

func (j job) status() provider.Status {
	ran := provider.Clock(j["resources_used.walltime"])
	status := provider.Status{Tag: j["Job_Name"], SchedulerID: j["id"], Ran: ran}
	switch j["job_state"] {
	case "Q", "W", "T", "M":
		status.Phase, status.Reason = provider.Queued, j["comment"]
		// PBS also says this while a file system that the job names is down, so the job is not hopeless.
		status.Stalled = strings.Contains(status.Reason, "Can Never Run")
		if start := j["estimated.start_time"]; start != "" {
			status.Reason = strings.TrimPrefix(status.Reason+", expected to start "+start, ", ")
		}
	case "H":
		status.Phase, status.Reason = provider.Queued, "waits for "+j["depend"]
		// A job that follows another has a hold too, but the server lifts that hold by itself.
		if j["Hold_Types"] != "s" || !strings.Contains(j["depend"], "after") {
			status.Stalled = true
			status.Reason = strings.TrimSuffix("held (Hold_Types "+j["Hold_Types"]+"): "+j["comment"], ": ")
			// This job will stay held, but a new job may get other nodes.
			status.Hopeless = strings.Contains(j["comment"], "too many failed attempts")
		}
	case "E", "F", "C", "X":
		status.Phase, status.Reason = provider.Ended, j.ending()
		signOfStart := cmp.Or(j["exec_host"], j["stime"], j["start_time"], j["Exit_status"], j["exit_status"])
		status.NeverRan = ran == 0 && signOfStart == ""
	case "S", "U":
		status.Phase, status.Reason = provider.Running, "suspended"
	default:
		status.Phase = provider.Running
	}
	return status
}

// ending says how a job ended. PBS and Torque spell the attribute differently, and give it different values.
func (j job) ending() string {
	const terminated = "91"
	switch exit := cmp.Or(j["Exit_status"], j["exit_status"]); {
	case j["Exit_status"] == "-29" || j["exit_status"] == "-11":
		return "walltime exceeded"
	case j["substate"] == terminated || exit == "":
		return "deleted"
	default:
		return "exit status " + exit
	}
}
