// Package remote carries streams to a sortie on another host, through the user's own ssh.
//
// A [Link] runs one ssh session, whose far end calls [Serve]. Streams travel on the session's standard input and
// output, so no site needs to allow forwarding, and nothing listens on a port. Each stream starts with a request
// and its reply, and may then carry plain bytes. The package transport/ssh logs in, and copies sortie to the host.
package remote

import (
	"fmt"
	"os"
	"regexp"
	"strings"
)

// Address is a path on a host. The host is anything that ssh takes, and the path may be empty.
type Address struct{ Host, Path string }

var addressForm = regexp.MustCompile(`(?s)^([^/:\[]*(?:\[[^/\]]+\])?):(.*)$`)

// Parse reads HOST:PATH as scp does. It returns nil for a local path, which is any text that has a slash before
// its first colon, or that names a local directory.
func Parse(text string) (*Address, error) {
	parts := addressForm.FindStringSubmatch(text)
	if parts == nil || parts[1] == "" {
		return nil, nil
	}
	if info, err := os.Stat(text); err == nil && info.IsDir() {
		return nil, nil
	}
	host := strings.NewReplacer("[", "", "]", "").Replace(parts[1])
	forbidden := func(r rune) bool { return r <= ' ' || strings.ContainsRune("'\"`$\\;&|<>(){}", r) }
	if host[0] == '-' || strings.ContainsFunc(host, forbidden) {
		return nil, fmt.Errorf("%q is not a host; for a directory on this machine, start its path with ./", host)
	}
	if strings.HasPrefix(parts[2], "//") {
		return nil, fmt.Errorf("%s looks like a URL; write HOST:DIR, and give the host's port in ~/.ssh/config", text)
	}
	return &Address{host, parts[2]}, nil
}

func (a Address) String() string {
	user, host := "", a.Host
	if at := strings.LastIndex(host, "@"); at >= 0 {
		user, host = host[:at+1], host[at+1:]
	}
	if strings.Contains(host, ":") {
		host = "[" + host + "]"
	}
	return user + host + ":" + a.Path
}
