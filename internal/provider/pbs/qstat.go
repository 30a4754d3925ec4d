package pbs

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/sortie-hpc/sortie/internal/system/lazy"
)

// job is one record of `qstat -f`. Its keys are attributes, such as Resource_List.walltime, and "id".
type job map[string]string

var (
	jsonStart = lazy.Regexp(`(?m)^\{`)
	// bareValue matches the values that qstat prints without quotes. Some are not valid JSON, such as 1., .5 and nan.
	bareValue = lazy.Regexp(`(?m)^(\s*"[^"\n]*":[ \t]*)([^\s"{\[,]+)(,?)$`)
)

// parseJSON reads `qstat -f -F json`, after fixing the most common ways in which that output is invalid.
func parseJSON(output string) ([]job, error) {
	if start := jsonStart().FindStringIndex(output); start != nil {
		output = output[start[0]:]
	}
	var document struct{ Jobs map[string]map[string]any }
	decoder := json.NewDecoder(strings.NewReader(bareValue().ReplaceAllString(output, `$1"$2"$3`)))
	decoder.UseNumber()
	if err := decoder.Decode(&document); err != nil {
		return nil, fmt.Errorf("qstat printed no valid JSON: %w", err)
	}
	var jobs []job
	for id, attributes := range document.Jobs {
		j := job{"id": id}
		j.add("", attributes)
		jobs = append(jobs, j)
	}
	return jobs, nil
}

func (j job) add(prefix string, attributes map[string]any) {
	for name, value := range attributes {
		if inner, nested := value.(map[string]any); nested {
			j.add(prefix+name+".", inner)
		} else {
			j[prefix+name] = fmt.Sprint(value)
		}
	}
}

// parseText reads `qstat -f`, which breaks long values with a new line and a tab.
func parseText(output string) (jobs []job) {
	for line := range strings.SplitSeq(strings.ReplaceAll(output, "\n\t", ""), "\n") {
		if id, ok := strings.CutPrefix(line, "Job Id: "); ok {
			jobs = append(jobs, job{"id": strings.TrimSpace(id)})
		} else if name, value, ok := strings.Cut(line, " = "); ok && len(jobs) > 0 && strings.HasPrefix(name, "    ") {
			jobs[len(jobs)-1][strings.TrimSpace(name)] = value
		}
	}
	return jobs
}

// goneID matches the ways in which PBS and Torque say that they no longer list a job.
var goneID = lazy.Regexp(`Unknown Job Id (?:Error )?(\S+)|(\S+) Job has finished`)

func parseGone(stderr string) (ids []string) {
	for _, match := range goneID().FindAllStringSubmatch(stderr, -1) {
		ids = append(ids, match[1]+match[2])
	}
	return ids
}

// sameID compares job ids. One command prints the server's name in full, and another cuts it short.
func sameID(a, b string) bool {
	numberA, serverA, _ := strings.Cut(a, ".")
	numberB, serverB, _ := strings.Cut(b, ".")
	return numberA == numberB && (strings.HasPrefix(serverA, serverB) || strings.HasPrefix(serverB, serverA))
}
