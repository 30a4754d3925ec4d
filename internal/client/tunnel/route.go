// Package tunnel gets a browser on the user's own machine to the dashboard and to services' pages:
// by an ssh command that they run there ([Route]), or through sortie's own link ([Forwarder]).
package tunnel

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/user"
	"slices"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/provider/allocation"
	"github.com/sortie-hpc/sortie/internal/task/template"
)

// lookupTimeout keeps a cluster's broken DNS from holding up a command that can do without names.
const lookupTimeout = time.Second

// Route is how ssh gets from the user's machine to a host of the cluster.
type Route struct {
	User string
	// Entry is the host that the user's machine can reach. Behind, if given, is the host to jump to from there.
	Entry, Port string
	Behind      string
}

// surroundings is what a process can find out about its place in the network.
type surroundings struct {
	host   string
	getenv func(string) string
	owns   func(address string) bool
	names  func(address string) []string
	find   func(name string) []string
}

// RouteTo finds the way to a host. OnNode says that this process is known to be on a compute node.
func RouteTo(ctx context.Context, target string, onNode bool) Route {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	own, _ := net.InterfaceAddrs()
	v := surroundings{
		getenv: os.Getenv,
		owns: func(address string) bool {
			return slices.ContainsFunc(own, func(a net.Addr) bool { return strings.HasPrefix(a.String(), address+"/") })
		},
		names: func(address string) []string {
			names, _ := net.DefaultResolver.LookupAddr(ctx, address)
			return names
		},
		find: func(name string) []string {
			addresses, _ := net.DefaultResolver.LookupHost(ctx, name)
			return addresses
		},
	}
	v.host, _ = os.Hostname()
	route := v.routeTo(target, onNode)
	// A static binary cannot ask LDAP, where most sites keep their accounts.
	route.User = cmp.Or(os.Getenv("USER"), os.Getenv("LOGNAME"))
	if route.User == "" {
		if me, err := user.Current(); err == nil {
			route.User = me.Username
		}
	}
	return route
}

func (v surroundings) routeTo(target string, onNode bool) (route Route) {
	var from, to, port string
	if words := strings.Fields(v.getenv("SSH_CONNECTION")); len(words) == 4 && routable(words[2]) {
		from, to, port = words[0], words[2], words[3]
	}
	submitter := allocation.SubmitHost(v.getenv)
	entryIsHere := false
	switch {
	case to != "" && !v.owns(to): // a job has inherited the login's variable
		route.Entry, route.Port = v.nameOf(to), port
	case submitter != "" && !sameHost(submitter, v.host):
		route.Entry = v.fullName(submitter)
	case to != "" && onNode && submitter == "": // the user has come from a login node
		route.Entry = v.nameOf(from)
	case to != "":
		route.Entry, route.Port, entryIsHere = v.nameOf(to), port, true
	default:
		route.Entry, entryIsHere = v.fullName(v.host), true
	}
	if route.Port == "22" {
		route.Port = ""
	}
	entryIsTarget := (entryIsHere && target == v.host) || (!entryIsHere && sameHost(target, route.Entry))
	if !entryIsTarget {
		route.Behind = target
	}
	return route
}

func routable(address string) bool {
	parsed, err := netip.ParseAddr(address)
	return err == nil && parsed.IsGlobalUnicast()
}

// sameHost compares host names, of which one may lack its domain.
func sameHost(a, b string) bool {
	return a == b || strings.HasPrefix(a, b+".") || strings.HasPrefix(b, a+".")
}

// nameOf returns a name for an address if it can, because ssh's config and known hosts go by names. A site's login
// alias leads to any of several hosts, so a name counts only if it has no other address of the same IP version.
func (v surroundings) nameOf(address string) string {
	isV6 := strings.Contains(address, ":")
	another := func(a string) bool { return a != address && strings.Contains(a, ":") == isV6 }
	for _, name := range v.names(address) {
		found := v.find(name)
		if slices.Contains(found, address) && !slices.ContainsFunc(found, another) {
			return strings.TrimSuffix(name, ".")
		}
	}
	return address
}

// fullName adds the domain to a host's name, because the user's machine is outside that domain.
func (v surroundings) fullName(host string) string {
	if strings.Contains(host, ".") {
		return host
	}
	for _, address := range v.find(host) {
		for _, name := range v.names(address) {
			if name := strings.TrimSuffix(name, "."); strings.HasPrefix(name, host+".") {
				return name
			}
		}
	}
	return host
}

func (r Route) login(host string) string { return strings.TrimPrefix(r.User+"@"+host, "@") }

func bracketed(host string) string {
	if strings.Contains(host, ":") {
		return "[" + host + "]"
	}
	return host
}

// Command is a line of shell that opens some tunnels, each given as PORT:HOST:PORT.
func (r Route) Command(forwards ...string) string {
	words := []string{"ssh", "-N"}
	if r.Behind != "" {
		words = append(words, "-J", strings.TrimSuffix(r.login(bracketed(r.Entry))+":"+r.Port, ":"))
	} else if r.Port != "" {
		words = append(words, "-p", r.Port)
	}
	for _, forward := range forwards {
		words = append(words, "-L", forward)
	}
	words = append(words, r.login(cmp.Or(r.Behind, r.Entry)))
	for i, word := range words {
		words[i] = template.Quote(word)
	}
	return strings.Join(words, " ")
}

// Dir returns the --dir value that names a directory from the user's machine. It returns "" if the route needs
// a port, which --dir cannot give.
func (r Route) Dir(path string) string {
	if r.Port != "" {
		return ""
	}
	return r.login(bracketed(r.Entry)) + ":" + path
}

// Loopback returns the forward from a local port to the same port on the far host's loopback.
func Loopback(port int) string { return fmt.Sprintf("%d:127.0.0.1:%[1]d", port) }

// URL is where a dashboard on a loopback port is.
func URL(port int, token string) string {
	return fmt.Sprintf("http://127.0.0.1:%d/?token=%s", port, token)
}
