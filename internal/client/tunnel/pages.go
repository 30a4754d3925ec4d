package tunnel

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"strconv"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/task"
)

// firstSpare is the lowest local port that a page gets when its own port is taken, or reserved for root.
const firstSpare = 8788

// Page is a page of a service that is ready.
type Page struct {
	Job  task.JobID `json:"job"`
	Name string     `json:"name"`
	// URL works on the user's machine while the tunnel is open. It is empty if no tunnel can reach the page.
	URL string `json:"url"`

	// Host is where the service runs, and Address is what it listens on.
	Host    string `json:"-" cbor:"host"`
	Address string `json:"-" cbor:"address"`
	link    url.URL
}

// Pages lists the pages of some jobs.
func Pages(jobs []api.Job) []Page {
	pages := []Page{}
	for _, job := range jobs {
		for _, service := range job.Services {
			for _, page := range service.Pages {
				if link, err := url.Parse(page.URL); err == nil {
					port := cmp.Or(link.Port(), map[string]string{"http": "80", "https": "443"}[link.Scheme])
					address := net.JoinHostPort(link.Hostname(), port)
					pages = append(pages,
						Page{Job: job.ID, Name: page.Name, Host: service.Host, Address: address, link: *link})
				}
			}
		}
	}
	return pages
}

// ReachableFrom is false for a page on another host's loopback.
func (p *Page) ReachableFrom(host string) bool {
	name, _, _ := net.SplitHostPort(p.Address)
	ip := net.ParseIP(name)
	return p.Host == host || (name != "localhost" && !ip.IsLoopback() && !ip.IsUnspecified())
}

func (p *Page) port() int {
	_, text, _ := net.SplitHostPort(p.Address)
	port, _ := strconv.Atoi(text)
	return port
}

func (p *Page) arriveAt(port int) {
	link := p.link
	link.Host = fmt.Sprint("127.0.0.1:", port)
	p.URL = link.String()
}

// Forwards plans the tunnels through the dashboard's host, to the dashboard and to the pages. It also sets each
// page's URL. A tunnel keeps the number of its far port, unless another tunnel has that number.
func Forwards(dashboard api.Dashboard, pages []Page) []string {
	forwards := []string{Loopback(dashboard.Port)}
	taken, ports := map[int]bool{dashboard.Port: true}, map[string]int{}
	for i := range pages {
		page := &pages[i]
		if !page.ReachableFrom(dashboard.Host) {
			continue
		}
		if ports[page.Address] == 0 {
			port := page.port()
			for spare := firstSpare; port < 1024 || taken[port]; spare++ {
				port = spare
			}
			taken[port], ports[page.Address] = true, port
			forwards = append(forwards, fmt.Sprint(port, ":", page.Address))
		}
		page.arriveAt(ports[page.Address])
	}
	return forwards
}
