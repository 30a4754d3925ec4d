package dashboard

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/sortie-hpc/sortie/internal/api"
)

func TestOnlyThePagesOwnRequestsWithTheTokenPass(t *testing.T) {
	guarded := (&Dashboard{Token: "secret"}).guard(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	for _, c := range []struct {
		url, origin string
		status      int
	}{
		{"http://localhost:9000/?token=secret", "http://localhost:9000", http.StatusOK},
		{"http://localhost:9000/?token=earlier", "", http.StatusUnauthorized},
		{"http://localhost:9000/?token=secret", "http://localhost:9001", http.StatusForbidden},
		{"http://login1:9000/?token=secret", "", http.StatusForbidden},
	} {
		request, answer := httptest.NewRequest(http.MethodGet, c.url, nil), httptest.NewRecorder()
		request.Header.Set("Origin", c.origin)
		guarded.ServeHTTP(answer, request)
		if answer.Code != c.status {
			t.Errorf("%+v gave %d", c, answer.Code)
		}
	}
}

func TestASavedReportHasNoPlaceholderLeft(t *testing.T) {
	var page strings.Builder
	if err := WriteReport(&page, &api.Saved{}); err != nil {
		t.Fatal(err)
	}
	for _, placeholder := range []string{"$NONCE", "$STYLES", "$IMPORTS", "$SAVED", "$LICENCES"} {
		if strings.Contains(page.String(), placeholder) {
			t.Errorf("%s is still in the page", placeholder)
		}
	}
}
