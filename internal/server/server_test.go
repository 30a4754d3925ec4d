package server

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/task"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAJobOutlivesItsServerAndCanBeReadWithNone(t *testing.T) {
	config := Config{Dir: clusterdir.Dir(t.TempDir())}
	first, err := Start(t.Context(), config)
	must(t, err)
	id, err := first.API().Submit(t.Context(), &task.Submission{
		Client: "client", Job: &task.Job{Name: "sweep"},
		Steps:   []task.Step{{Source: task.Array, Argv: []string{"work"}}},
		Batches: []task.Batch{{Range: task.Range{{Step: 1, Count: 2}}, Needs: []task.Needs{{CPUs: 1}}}},
	})
	must(t, err)
	must(t, first.Close())

	dial, err := Read(config.Dir)
	must(t, err)
	connect := func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) }
	reader := http.Client{Transport: &http.Transport{DialContext: connect}}
	for method, want := range map[string]string{"GET": `"name":"sweep"`, "DELETE": "no server is running"} {
		request, err := http.NewRequestWithContext(t.Context(), method, "http://localhost/v1/jobs/1", nil)
		must(t, err)
		answer, err := reader.Do(request)
		must(t, err)
		body, err := io.ReadAll(answer.Body)
		must(t, err)
		must(t, answer.Body.Close())
		if !strings.Contains(string(body), want) {
			t.Errorf("%s gave %s", method, body)
		}
	}

	second, err := Start(t.Context(), config)
	must(t, err)
	if busy, err := second.AwaitJobs(t.Context(), 0); len(busy) != 1 || busy[0] != id {
		t.Errorf("the next server has the jobs %v, %v", busy, err)
	}
	must(t, second.Close())
}
