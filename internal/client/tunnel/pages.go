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

// firstSpare is the lowest local port that a page gets in place of one that only root may take.
const firstSpare = 8788

// Page is a page of a service that is ready.
type Page struct {
	Job  task.JobID `json:"job"`
	Name string     `json:"name"`
	// URL is for the user's machine, with the tunnel open. It is empty if none leads to the page.
	URL string `json:"url"`

	// Host is where the service runs, and Address is what it listens on.
	Host    string `json:"-" cbor:"host"`
	Address string `json:"-" cbor:"address"`
	link    url.URL
}

// Pages lists those of some jobs.
func Pages(jobs []api.Job) []Page {
	pages := []Page{}
	for _, job := range jobs {
		for _, service := range job.Services {
			for _, page := range service.Pages {
				if link, err := url.Parse(page.URL); err == nil {
					port := cmp.Or(link.Port(), map[string]string{"http": "80", "https": "443"}[link.Scheme])
					pages = append(pages, Page{Job: job.ID, Name: page.Name, Host: service.Host, Address: net.JoinHostPort(link.Hostname(), port), link: *link})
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

// Forwards plans the tunnels through a dashboard's host, to it and to the pages, and sets their URLs.
// Each keeps its port's number unless another has it.
func Forwards(dashboard api.Dashboard, pages []Page) []string {
	forwards, taken, ports := []string{Loopback(dashboard.Port)}, map[int]bool{dashboard.Port: true}, map[string]int{}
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
