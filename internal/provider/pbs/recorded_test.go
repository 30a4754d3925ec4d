package pbs

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/provider"
)

// recordings holds replies of a real OpenPBS. It lies beside the repository.
const recordings = "../../../../shared/pbs"

type recording struct {
	name, command string
	provider.Reply
}

func recorded(t *testing.T, release string) map[string]recording {
	t.Helper()
	index, err := os.ReadFile(filepath.Join(recordings, release, "index.tsv"))
	if err != nil && os.Getenv("CI") == "true" {
		t.Fatal("with CI=true a skip is a failure: ", err)
	} else if err != nil {
		t.Skip("the recorded replies of OpenPBS are not beside the repository: ", err)
	}
	all := map[string]recording{}
	for _, line := range strings.Split(strings.TrimSpace(string(index)), "\n")[1:] {
		fields := strings.SplitN(line, "\t", 3)
		code, _ := strconv.Atoi(fields[1])
		stdout, _ := os.ReadFile(filepath.Join(recordings, release, fields[0]+".stdout"))
		stderr, _ := os.ReadFile(filepath.Join(recordings, release, fields[0]+".stderr"))
		reply := provider.Reply{Stdout: string(stdout), Stderr: string(stderr), Code: code}
		all[fields[0]] = recording{fields[0], fields[2], reply}
	}
	return all
}

func summary(jobs []job) string {
	var each []string
	for _, j := range jobs {
		status := j.status()
		text := status.SchedulerID + " " + string(status.Phase)
		if status.Hopeless {
			text += " hopeless"
		} else if status.Stalled {
			text += " stalled"
		}
		each = append(each, strings.TrimSpace(text+" "+status.Reason))
	}
	slices.Sort(each)
	return strings.Join(each, "; ")
}

func TestEveryRecordedQuery(t *testing.T) {
	const held, unclear = " queued stalled held (Hold_Types u)", "an error"
	const waiting = "6.head queued Not Running: Insufficient amount of resource: ncpus (R: 8 A: 6 T: 8)"
	const two, three = "0.head" + held + "; 1.head" + held, "0.head ended exit status 0; 5.head running; 8.head" + held
	want := map[string]string{
		"no-jobs": "", "finished-ok": "", "failed": "", "walltime": "", "unknown": "", "unknown-x": "",
		"deleted-queued": "", "deleted-running": "", "history-off-finished": "",
		"finished-ok-x": "0.head ended exit status 0", "failed-x": "2.head ended exit status 3",
		"killed-x": "3.head ended exit status 137", "bad-output-path-x": "4.head ended exit status 0",
		"walltime-x": "1.head ended walltime exceeded", "nodes-scatter-x": "26.head ended exit status 0",
		"deleted-queued-x": "6.head ended deleted", "deleted-running-x": "5.head ended deleted",
		"exiting": "9.head ended exit status 0", "exiting-x": "9.head ended exit status 0",
		"running": "5.head running", "running-x": "5.head running", "text-running": "5.head running",
		"history-off-running": "27.head running", "queued": waiting, "queued-x": waiting,
		"never-runs": "7.head queued stalled Can Never Run: Insufficient amount of resource: ncpus (R: 396 A: 8 T: 8)",
		"held":       "8.head" + held, "held-x": "8.head" + held,
		"env-quotes": "17.head" + held, "env-backslash": "18.head" + held, "env-comma": "19.head" + held,
		"env-function": "20.head" + held, "env-control": "21.head" + held, "env-non-utf8": "22.head" + held,
		"env-numbers": "23.head" + held, "env-odd-numbers": "24.head" + held,
		"two-known": two, "two-known-E": two, "two-known-no-ids": two, "two-known-text": two,
		"mixed": "5.head running; 8.head" + held, "mixed-x": three, "mixed-unknown-last-x": three, "by-user": "",
		"malformed-id": unclear, "server-down": unclear, "history-off-running-x": unclear,
		"history-off-finished-x": unclear,
	}
	master := maps.Clone(want)
	for _, name := range []string{"two-known", "mixed", "mixed-x", "mixed-unknown-last-x", "by-user"} {
		master[name] = unclear // it leaves out jobs that live, or refuses the options
	}
	for release, want := range map[string]map[string]string{"master": master, "v23.06.06": want} {
		for name, r := range recorded(t, release) {
			if !strings.HasPrefix(r.command, "qstat") || !strings.Contains(r.command, " -f") {
				continue
			}
			ids := regexp.MustCompile(`\b\d+(\.head|x)`).FindAllString(r.command, -1)
			jobs, err := readJobs(r.Reply, ids, strings.Contains(r.command, "json"))
			got := summary(jobs)
			if err != nil {
				got = unclear
			}
			if expected, listed := want[name]; !listed || got != expected {
				t.Errorf("%s/%s:\n got %q (%v)\nwant %q", release, name, got, err, expected)
			}
			for _, j := range jobs {
				tag := j.status().Tag
				if name == "env-numbers" && tag != "123" || !strings.HasPrefix(name, "env-") && tag != "block" {
					t.Errorf("%s/%s: its name is %q", release, name, tag)
				}
			}
		}
	}
}

func TestEveryRecordedSubmissionAndDeletion(t *testing.T) {
	passing := []string{"qsub-over-max-queued", "qsub-closed-queue", "server-down-qsub"}
	for name, r := range recorded(t, "master") {
		switch {
		case strings.HasPrefix(r.command, "qdel"):
			if err := deletionError(r.Reply); (err != nil) != (name == "server-down-qdel") {
				t.Errorf("%s: got %v", name, err)
			}
		case strings.HasPrefix(name, "submit-"):
			if id, err := readSubmission(r.Reply); id+"\n" != r.Stdout || err != nil {
				t.Errorf("%s: got %q, %v", name, id, err)
			}
		case strings.Contains(r.command, "qsub"):
			_, err := readSubmission(r.Reply)
			refusal, refused := errors.AsType[*provider.Refusal](err)
			if !refused || refusal.Passing != slices.Contains(passing, name) ||
				!strings.Contains(refusal.Words, "qsub: ") || strings.Contains(refusal.Words, "usage") {
				t.Errorf("%s: got %#v", name, err)
			}
		}
	}
}

func TestRecordedAllocations(t *testing.T) {
	all := recorded(t, "master")
	for nodefile, want := range map[string][]int{"nodes-scatter.nodefile": {2, 2}, "nodes-free.nodefile": {4}} {
		path := filepath.Join(recordings, "master", nodefile)
		env := map[string]string{"PBS_JOBID": "26.head", "NCPUS": "2", "PBS_NODEFILE": path}
		a, err := Current(func(name string) string { return env[name] })
		if a == nil || err != nil || !slices.Equal(a.(*Allocation).cpus, want) {
			t.Errorf("%s: got %+v, %v", nodefile, a, err)
		}
	}
	running := parseText(all["text-running"].Stdout)[0]
	a := Allocation{hosts: []string{"node01.cluster.example"}, cpus: []int{1}}
	a.learn(running)
	if a.cpus[0] != 2 || a.end.Format(time.DateTime) != "2026-12-25 18:13:38" {
		t.Errorf("got %+v", a)
	}
	if ran := running.status().Ran; ran != 10*time.Second {
		t.Errorf("it ran for %s", ran)
	}
	running["Resource_List.place"] = "scatter:excl"
	a.learn(running)
	if a.cpus[0] != 0 {
		t.Errorf("an exclusive job got %d cores, and not the whole node", a.cpus[0])
	}
}
