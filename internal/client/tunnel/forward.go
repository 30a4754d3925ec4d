package tunnel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/sortie-hpc/sortie/internal/client/remote"
)

// Forwarder gives each page a port on this machine's loopback.
type Forwarder struct {
	// Dial connects to a page on the cluster. Failed is called for each page's first failure.
	Dial   func(context.Context, *Page) (net.Conn, error)
	Failed func(*Page, error)

	listeners map[place]net.Listener
	known     map[Page]bool
}

type place struct{ host, address string }

// Update opens and closes ports to match the current pages. It returns the new pages, with their local URLs.
func (f *Forwarder) Update(ctx context.Context, pages []Page) []Page {
	fresh, listeners, known := []Page{}, map[place]net.Listener{}, map[Page]bool{}
	for _, page := range pages {
		at := place{page.Host, page.Address}
		listeners[at] = cmp.Or(listeners[at], f.listeners[at])
		if listeners[at] == nil {
			listener, err := listen(page.port())
			if err != nil {
				f.Failed(&page, err)
				delete(listeners, at)
				continue
			}
			listeners[at] = listener
			go f.serve(ctx, listener, page)
		}
		page.link.User = nil // a pointer would make the same page look new
		known[page] = true
		if !f.known[page] {
			page.arriveAt(listeners[at].Addr().(*net.TCPAddr).Port)
			fresh = append(fresh, page)
		}
	}
	for at, listener := range f.listeners {
		if listeners[at] == nil {
			_ = listener.Close()
		}
	}
	f.listeners, f.known = listeners, known
	return fresh
}

// listen listens on a port if that port is free, and otherwise on any port.
func listen(port int) (net.Listener, error) {
	if listener, err := net.Listen("tcp4", fmt.Sprint("127.0.0.1:", port)); err == nil {
		return listener, nil
	}
	return net.Listen("tcp4", "127.0.0.1:0")
}

func (f *Forwarder) serve(ctx context.Context, listener net.Listener, page Page) {
	var once sync.Once
	for {
		near, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(50 * time.Millisecond) // out of descriptors, until some connection ends
			continue
		}
		go func() {
			defer near.Close()
			far, err := f.Dial(ctx, &page)
			if err != nil {
				once.Do(func() { f.Failed(&page, err) })
				return
			}
			remote.Join(near, far)
		}()
	}
}
