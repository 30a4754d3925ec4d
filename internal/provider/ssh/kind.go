package ssh

import (
	"strings"

	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/site/keys"
)

// Kind describes a list of ssh hosts to the rest of sortie.
var Kind = &provider.Kind{
	Name:     "ssh",
	Traits:   site.Traits{Isolated: true},
	Keys:     keys.Set{"hosts": readHosts},
	Check:    check,
	New:      New,
	Programs: []string{"ssh"},
	Doctor: provider.Doctor{
		RefusalAdvice: "make sure that `ssh HOST true` works with no prompt, or take that host out of the pool",
	},
}

func readHosts(pool *site.Pool, v keys.Value) {
	seen := map[string]bool{}
	pool.Hosts = keys.Each(v, func(element keys.Value) string {
		host := element.Text()
		switch {
		case host == "" || host[0] == '-' || strings.ContainsAny(host, ", \t"):
			element.Refuse("%q is not a host; list each as ssh takes it, as in hosts: [node1, me@node2]", host)
		case seen[host]:
			element.Refuse("%s is listed twice, but a host is one block; remove one", host)
		}
		seen[host] = true
		return host
	})
}

func check(d *keys.Draft) {
	if len(d.Hosts) == 0 {
		d.At("hosts").Refuse("pool %s has no hosts; list them, as in hosts: [node1, me@node2]", d.Name)
	}
}
