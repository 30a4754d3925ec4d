package metrics

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/sortie-hpc/sortie/internal/api"
)

func TestWorkersAreSummedByPoolAndEmptySeriesAreZero(t *testing.T) {
	measured := &api.Load{CPUs: 1.5, GPUs: new(0.5)}
	cluster := &Cluster{Workers: []api.Worker{
		{Pool: "gpu", State: "busy", CPUs: 4, Load: measured},
		{Pool: "gpu", State: "idle", CPUs: 8},
	}}
	answer := httptest.NewRecorder()
	Serve(answer, httptest.NewRequest(http.MethodGet, "/metrics", nil), cluster)
	for _, line := range []string{
		`sortie_cores{pool="gpu"} 12`, `sortie_busy_cores{pool="gpu"} 1.5`, `sortie_busy_gpus{pool="gpu"} 0.5`,
		`sortie_unmeasured_workers{pool="gpu"} 1`, `sortie_workers{pool="gpu",state="busy"} 1`,
		`sortie_cores{pool=""} 0`, `sortie_jobs{state="failed"} 0`,
	} {
		if !strings.Contains(answer.Body.String(), line+"\n") {
			t.Errorf("the scrape lacks %s", line)
		}
	}
}
