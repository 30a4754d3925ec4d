package tunnel

import (
	"slices"
	"strings"
	"testing"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/task"
)

func TestRoutes(t *testing.T) {
	// The alias leads to two hosts, and is the first name of one's address.
	names := map[string][]string{
		"192.0.2.1": {"login.hpc.test.", "login1.hpc.test."}, "192.0.2.2": {"login.hpc.test."},
		"10.0.0.1": {"login1.hpc.test."},
	}
	addresses := map[string][]string{
		"login.hpc.test.": {"192.0.2.1", "192.0.2.2"}, "login1.hpc.test.": {"192.0.2.1", "2001:db8::1"},
		"login1": {"192.0.2.1"},
	}
	own := map[string][]string{"login1": {"192.0.2.1", "2001:db8::1"}, "login2": {"192.0.2.2"}, "n7": {"10.0.0.7"}}
	const login = "SSH_CONNECTION=198.51.100.9 50000 192.0.2.1 22"
	for _, c := range []struct {
		name, here, target, environ string
		onNode                      bool
		want                        string
	}{
		{"this host's own name, not the alias", "login1", "login1", login, false, "ada@login1.hpc.test"},
		{"an address with only the alias", "login2", "login2", "SSH_CONNECTION=198.51.100.9 1 192.0.2.2 2022", false,
			"-p 2022 ada@192.0.2.2"},
		{"a desktop", "login1", "login1", "", false, "ada@login1.hpc.test"},
		{"a login through a tunnel", "login1", "login1", "SSH_CONNECTION=127.0.0.1 1 127.0.0.1 2022", false,
			"ada@login1.hpc.test"},
		{"the server is on a node", "login1", "n7", login, false, "-J ada@login1.hpc.test ada@n7"},
		{"by IPv6", "login1", "n7", "SSH_CONNECTION=2001:db8::9 1 2001:db8::1 2022", false,
			"-J 'ada@[2001:db8::1]:2022' ada@n7"},
		{"the shell of salloc", "login1", "login1", login + ",SLURM_SUBMIT_HOST=login1.hpc.test", false,
			"ada@login1.hpc.test"},
		{"in a job", "n7", "n7", login + ",SLURM_SUBMIT_HOST=login1", true, "-J ada@login1.hpc.test ada@n7"},
		{"in a job with a clean environment", "n7", "n7", "PBS_O_HOST=login1", false, "-J ada@login1.hpc.test ada@n7"},
		{"in a job whose server is on the login node", "n7", "login1", login, true, "ada@login1.hpc.test"},
		{"logged in to a node", "n7", "n7", "SSH_CONNECTION=192.0.2.1 1 10.0.0.7 22", true,
			"-J ada@login1.hpc.test ada@n7"},
	} {
		v := surroundings{
			host:  c.here,
			owns:  func(address string) bool { return slices.Contains(own[c.here], address) },
			names: func(address string) []string { return names[address] },
			find:  func(name string) []string { return addresses[name] },
			getenv: func(name string) string {
				_, rest, _ := strings.Cut(c.environ, name+"=")
				value, _, _ := strings.Cut(rest, ",")
				return value
			},
		}
		route := v.routeTo(c.target, c.onNode)
		route.User = "ada"
		if got := route.Command(); got != "ssh -N "+c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
}

func TestEachPageGetsAPortOfItsOwn(t *testing.T) {
	on := func(host string, urls ...string) (s api.Service) {
		for _, url := range urls {
			s.Host, s.Pages = host, append(s.Pages, task.Page{URL: url})
		}
		return s
	}
	pages := Pages([]api.Job{{Services: []api.Service{
		on("n1", "http://n1:8787/status?token=x", "http://n1:8787/graph", "https://n1/"),
		on("n2", "http://[fd00::2]:9000/", "http://127.0.0.1:9001/"), on("login", "http://localhost:9000/"),
	}}})
	forwards := strings.Join(Forwards(api.Dashboard{Host: "login", Port: 8787}, pages), " ")
	const want = "8787:127.0.0.1:8787 8788:n1:8787 8789:n1:443 9000:[fd00::2]:9000 8790:localhost:9000"
	if forwards != want {
		t.Errorf("got %s, want %s", forwards, want)
	}
	for i, want := range []string{
		"http://127.0.0.1:8788/status?token=x", "http://127.0.0.1:8788/graph", "https://127.0.0.1:8789/",
		"http://127.0.0.1:9000/", "", "http://127.0.0.1:8790/",
	} {
		if pages[i].URL != want {
			t.Errorf("page %d is at %q, want %q", i, pages[i].URL, want)
		}
	}
}
