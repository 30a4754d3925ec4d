package tunnel

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"
)

// Forwarder gives each page a port on this machine's loopback.
type Forwarder struct {
	// Dial connects to a page over there. Failed hears of a page's first failure.
	Dial   func(context.Context, *Page) (net.Conn, error)
	Failed func(*Page, error)

	listeners map[place]net.Listener
	known     map[Page]bool
}

type place struct{ host, address string }

// Update opens and closes ports to match the pages that there are now, and returns the new ones with their URLs.
func (f *Forwarder) Update(ctx context.Context, pages []Page) []Page {
	fresh, listeners, known := []Page{}, map[place]net.Listener{}, map[Page]bool{}
	for _, page := range pages {
		at := place{page.Host, page.Address}
		if listeners[at] == nil {
			listeners[at] = f.listeners[at]
		}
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
		if known[page] = true; !f.known[page] {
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

// listen takes a port if it is free, and otherwise any.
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
			go func() {
				defer far.Close()
				_, _ = io.Copy(far, near)
			}()
			_, _ = io.Copy(near, far)
		}()
	}
}
