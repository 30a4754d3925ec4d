package pbs

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/provider"
)

// Query implements [provider.Provider], with one qstat for all blocks that have an id. Only a list
// of every user's jobs shows their names in full, so that is fetched just to find a block by its tag,
// or when there is no block to ask about.
func (p Provider) Query(ctx context.Context, prefix string, blocks []*provider.Block) ([]provider.Status, error) {
	var listed []provider.Status
	for _, question := range questionsFor(blocks) {
		jobs, err := p.qstat(ctx, question)
		if err != nil {
			return nil, err
		}
		for _, j := range jobs {
			listed = append(listed, j.status())
		}
	}
	answer, missing := provider.Match(listed, prefix, blocks, sameID)
	return append(answer, p.history(ctx, missing)...), nil
}

// question is about some jobs, or else about all on one server. The default server is "".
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
			servers, questions = append(servers, server), append(questions, question{server: server})
		}
	}
	if len(ids) > 0 || len(questions) == 0 {
		questions = append(questions, question{ids: ids})
	}
	return questions
}

// qstat returns a full answer or an error. It falls back on text, which is all that Torque and old
// releases print, when the JSON is broken or leaves jobs out.
func (p Provider) qstat(ctx context.Context, q question, options ...string) (jobs []job, err error) {
	formats := [][]string{{"-E", "-F", "json"}, nil} // without -E, OpenPBS prints only the first job
	if p.torque {
		formats = formats[1:]
	}
	if q.server != "" {
		options = append(options, "@"+q.server)
	}
	for _, format := range formats {
		var reply provider.Reply
		if reply, err = (provider.Command{Argv: slices.Concat([]string{"qstat", "-f"}, format, options, q.ids)}).Run(ctx); err != nil {
			return nil, err
		}
		if jobs, err = readJobs(reply, q.ids, format != nil); err == nil || strings.Contains(reply.Stderr, "cannot connect") {
			break
		}
	}
	return jobs, err
}

// readJobs fails unless the reply accounts for each id. The exit code cannot tell, as it is not 0
// when a single job has gone.
func readJobs(reply provider.Reply, ids []string, inJSON bool) (jobs []job, err error) {
	if !inJSON {
		jobs = parseText(reply.Stdout)
	} else if jobs, err = parseJSON(reply.Stdout); err != nil {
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

// history asks how vanished blocks ended. A server may keep none, so it never fails.
func (p Provider) history(ctx context.Context, blocks []*provider.Block) []provider.Status {
	var q question
	for _, block := range blocks {
		if block.SchedulerID != "" {
			q.ids = append(q.ids, block.SchedulerID)
		}
	}
	if p.torque || len(q.ids) == 0 { // Torque lists ended jobs with the others
		return nil
	}
	ctx, cancel := provider.Briefly(ctx)
	defer cancel()
	jobs, _ := p.qstat(ctx, q, "-x")
	var listed []provider.Status
	for _, j := range jobs {
		listed = append(listed, j.status())
	}
	ended, _ := provider.Match(listed, "", blocks, sameID)
	return ended
}

func (j job) status() provider.Status {
	status := provider.Status{Tag: j["Job_Name"], SchedulerID: j["id"], Ran: provider.Clock(j["resources_used.walltime"])}
	switch j["job_state"] {
	case "Q", "W", "T", "M":
		status.Phase, status.Reason = provider.Queued, j["comment"]
		// PBS says so too while a file system that the job names is down.
		status.Stalled = strings.Contains(status.Reason, "Can Never Run")
		if start := j["estimated.start_time"]; start != "" {
			status.Reason = strings.TrimPrefix(status.Reason+", expected to start "+start, ", ")
		}
	case "H":
		status.Phase, status.Reason = provider.Queued, "waits for "+j["depend"]
		// The server itself lifts the hold that it puts on a job which follows another.
		if j["Hold_Types"] != "s" || !strings.Contains(j["depend"], "after") {
			status.Stalled, status.Reason = true, strings.TrimSuffix("held (Hold_Types "+j["Hold_Types"]+"): "+j["comment"], ": ")
			status.Hopeless = strings.Contains(j["comment"], "too many failed attempts") // a new job may get other nodes
		}
	case "E", "F", "C", "X":
		status.Phase, status.Reason = provider.Ended, j.ending()
		status.NeverRan = status.Ran == 0 && cmp.Or(j["exec_host"], j["stime"], j["start_time"], j["Exit_status"], j["exit_status"]) == ""
	case "S", "U":
		status.Phase, status.Reason = provider.Running, "suspended"
	default:
		status.Phase = provider.Running
	}
	return status
}

// ending says how a job ended. PBS and Torque spell the attribute differently, and number its values so too.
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
