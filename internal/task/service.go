package task

import (
	"fmt"
	"strings"
	"time"
)

// The defaults of a service's flags.
const (
	DefaultServiceTime    = 12 * time.Hour
	DefaultServiceStartup = 10 * time.Minute
	DefaultServiceRetries = 5
)

// Endpoint is where a service listens.
type Endpoint struct {
	// Host is a name or an IP address. It is a loopback address if the service listens only on loopback.
	Host  string `json:"host"`
	Port  int    `json:"port"`
	Pages []Page `json:"pages,omitempty"`
}

// Page is a web page that a service says it serves. Its URL starts with http:// or https://.
type Page struct {
	Name string `json:"name"`
	URL  string `json:"url"`
}

// Address is HOST:PORT, or only the host for an actor, which has no port.
func (e *Endpoint) Address() string {
	if e.Port == 0 {
		return e.Host
	}
	if strings.Contains(e.Host, ":") {
		return fmt.Sprintf("[%s]:%d", e.Host, e.Port)
	}
	return fmt.Sprintf("%s:%d", e.Host, e.Port)
}
