package service

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/attempt/attempttest"
)

func TestAServiceThatDoesNotListenIsStoppedAndFreesItsPort(t *testing.T) {
	a := attempttest.New(t, task.Step{Startup: time.Millisecond})
	s, _ := Open(a)
	<-a.Context().Done()
	if stop := a.StopRequest(); stop.Cause != task.NotReady || !strings.Contains(stop.Reason, "$SORTIE_PORT") {
		t.Errorf("got %+v", stop)
	}
	_, before := promised.Load(s.port)
	s.Close()
	if _, after := promised.Load(s.port); !before || after {
		t.Errorf("its port was promised before its end: %t, and after: %t", before, after)
	}
}

func TestAStopEndsTheBackOff(t *testing.T) {
	a := attempttest.New(t, task.Step{})
	a.BackOff = time.Hour
	go a.Stop(task.Ending{Cause: task.Stopped})
	if _, ending := Open(a); ending == nil || ending.Cause != task.Stopped {
		t.Errorf("got %+v", ending)
	}
}

func TestOnlyWebPagesAreListed(t *testing.T) {
	path := filepath.Join(t.TempDir(), "pages")
	if err := os.WriteFile(path, []byte("http://h:1/a the name\nftp://h/b other\nhttps://h\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	wanted := []task.Page{{Name: "the name", URL: "http://h:1/a"}, {Name: "page", URL: "https://h"}}
	if pages := readPages(path); !slices.Equal(pages, wanted) {
		t.Errorf("got %+v", pages)
	}
}
