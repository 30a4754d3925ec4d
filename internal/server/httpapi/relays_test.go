package httpapi

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestARelayIsRefusedWithItsReason(t *testing.T) {
	h := newRelays(newRig(t))
	expect := func(status int, reason string) {
		t.Helper()
		answer := httptest.NewRecorder()
		h.open(answer, httptest.NewRequest(http.MethodPost, "/v1/relays?worker=ABSENT", nil))
		if answer.Code != status || !strings.Contains(answer.Body.String(), reason) {
			t.Errorf("the answer is %d: %s", answer.Code, answer.Body)
		}
	}
	expect(http.StatusBadGateway, "the worker is not connected")
	if len(h.room)+len(h.waiting) > 0 {
		t.Error("a refused relay is still counted")
	}
	for len(h.room) < cap(h.room) {
		h.room <- struct{}{}
	}
	expect(http.StatusServiceUnavailable, "which is its limit")
}
