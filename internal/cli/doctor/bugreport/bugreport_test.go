package bugreport

import (
	"strings"
	"testing"

	"github.com/sortie-hpc/sortie/internal/cli/doctor/report"
	"github.com/sortie-hpc/sortie/internal/site"
)

func TestTheUsersValuesStayOut(t *testing.T) {
	pool := &site.Pool{
		Setup:   "export API_TOKEN=s3cret",
		Options: map[string]string{"project": "moonshot-77"},
		Batch:   site.Batch{Account: "grant-1234", Directives: []string{"--mail-user=ada@example.org"}},
	}
	const repeated = "refused s3cret moonshot-77 grant-1234 ada@example.org from-a-file https://ada:pw@host"
	in := Input{Pool: pool, TaskEnv: []string{"LOADED=from-a-file"}, Findings: []report.Finding{
		report.Fail("refused").With(report.Quote(repeated)...).Under("script"),
		report.Fail("it printed hunter2").Under("setup"),
		report.Fail("none joined").With(report.Quote("hunter2")...).Under("workers"),
	}}
	text := in.Text()
	for secret := range strings.FieldsSeq("s3cret moonshot-77 grant-1234 ada@example.org from-a-file ada:pw hunter2") {
		if strings.Contains(text, secret) {
			t.Errorf("%s is in:\n%s", secret, text)
		}
	}
	if !strings.Contains(text, "refused <API_TOKEN> <project> <account>") || !strings.Contains(text, "--mail-user") {
		t.Errorf("too much is left out of:\n%s", text)
	}
}

func TestNoProgramIsQuotedWhileTheSetupsSecretsAreUnknown(t *testing.T) {
	in := Input{Pool: &site.Pool{Setup: ". secrets.sh"}, Findings: []report.Finding{
		report.Fail("a task failed").With(report.Quote("hunter2")...).Under("tasks"),
	}}
	if text := in.Text(); strings.Contains(text, "hunter2") {
		t.Errorf("got:\n%s", text)
	}
}
