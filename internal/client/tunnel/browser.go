package tunnel

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// Browse opens a URL that holds a secret. It returns when the browser's command does, which may be never.
//
// Any user can read a command's arguments, and a sandboxed browser cannot read a private file. So the browser is sent
// to a local port instead, which redirects only this user's connections for as long as this process lives.
func Browse(url string) error {
	listener, err := listen(0)
	if err != nil {
		return err
	}
	local := listener.Addr().(*net.TCPAddr)
	redirect := func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "no-store")
		if r.Host == local.String() && isOwn(r.RemoteAddr, local) {
			http.Redirect(w, r, url, http.StatusSeeOther)
		} else {
			http.Error(w, "Open the link that `sortie dashboard` has printed.", http.StatusForbidden)
		}
	}
	server := &http.Server{ReadHeaderTimeout: 10 * time.Second, Handler: http.HandlerFunc(redirect)}
	go server.Serve(listener) //nolint:errcheck // it never returns

	err = errors.New("$BROWSER names no program")
	for choice := range strings.SplitSeq(cmp.Or(os.Getenv("BROWSER"), "xdg-open"), ":") {
		if argv := browserCommand(choice, fmt.Sprintf("http://%s/", local)); argv != nil {
			browser := exec.Command(argv[0], argv[1:]...)
			browser.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // Ctrl-C must not close the user's windows
			err = browser.Run()
			if err == nil {
				break
			}
			err = fmt.Errorf("%s: %w", argv[0], err)
		}
	}
	return err
}

// browserCommand reads one entry of $BROWSER: a program, or a command line in which %s may stand for the URL.
func browserCommand(choice, url string) []string {
	if _, err := exec.LookPath(choice); err == nil {
		return []string{choice, url}
	}
	if strings.TrimSpace(choice) == "" {
		return nil
	}
	if !strings.Contains(choice, "%s") {
		choice += " %s"
	}
	return strings.Fields(strings.ReplaceAll(choice, "%s", url))
}

// isOwn reports whether this user has opened the other end of a connection on loopback.
func isOwn(peer string, local *net.TCPAddr) bool {
	const established = 1
	from, err := netip.ParseAddrPort(peer)
	proc, procErr := procfs.NewDefaultFS()
	if err != nil || procErr != nil {
		return false
	}
	v4, _ := proc.NetTCP()  //nolint:staticcheck // netlink is quicker, but this is read once
	v6, _ := proc.NetTCP6() //nolint:staticcheck // the same
	for _, s := range slices.Concat(v4, v6) {
		fromPeer := s.LocalAddr.Equal(from.Addr().AsSlice()) && s.LocalPort == uint64(from.Port())
		if s.St == established && fromPeer && s.RemAddr.Equal(local.IP) && s.RemPort == uint64(local.Port) {
			return s.UID == uint64(os.Geteuid())
		}
	}
	return false
}
