package kubernetes

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/site/keys"
	"github.com/sortie-hpc/sortie/internal/system/lazy"
)

// Kind describes Kubernetes to the rest of sortie.
var Kind = &provider.Kind{
	Name:   "kubernetes",
	Traits: site.Traits{Isolated: true},
	Keys: keys.Set{
		"image":           func(p *site.Pool, v keys.Value) { p.Pod.Image = v.Word() },
		"namespace":       func(p *site.Pool, v keys.Value) { p.Pod.Namespace = keys.Parsed(v, parseDNSLabel) },
		"context":         func(p *site.Pool, v keys.Value) { p.Pod.Context = v.Text() },
		"prefix":          func(p *site.Pool, v keys.Value) { p.Pod.Prefix = keys.Parsed(v, parseDNSLabel) },
		"requests":        func(p *site.Pool, v keys.Value) { p.Pod.Requests = readQuantities(v) },
		"limits":          func(p *site.Pool, v keys.Value) { p.Pod.Limits = readQuantities(v) },
		"volumes":         func(p *site.Pool, v keys.Value) { p.Pod.Volumes = keys.Each(v, readVolume) },
		"pull_secret":     func(p *site.Pool, v keys.Value) { p.Pod.PullSecret = v.Word() },
		"service_account": func(p *site.Pool, v keys.Value) { p.Pod.ServiceAccount = v.Word() },
		"node_selector":   func(p *site.Pool, v keys.Value) { p.Pod.NodeSelector = v.Table() },
		"annotations":     func(p *site.Pool, v keys.Value) { p.Pod.Annotations = v.Table() },
		"user":            func(p *site.Pool, v keys.Value) { p.Pod.User = new(keys.Parsed(v, parseID)) },
		"group":           func(p *site.Pool, v keys.Value) { p.Pod.Group = new(keys.Parsed(v, parseID)) },
		"non_root":        func(p *site.Pool, v keys.Value) { p.Pod.NonRoot = v.Bool() },
	},
	Check:  check,
	New:    New,
	Doctor: provider.Doctor{Queried: "the Kubernetes API", WhyOneNode: "a task's ranks stay in one pod"},
}

// budgetedWalltime limits a pod when the site has a budget, because each block is charged its walltime in advance.
const budgetedWalltime = time.Hour

func check(d *keys.Draft) {
	if d.Pod.Image == "" {
		d.At("image").Refuse("pool %s has no image; name one, as in image: python:3.13-slim", d.Name)
	}
	if d.Site.BudgetNodeHours > 0 {
		d.Walltime = cmp.Or(d.Walltime, budgetedWalltime)
	}
	for name, count := range d.Pod.Limits {
		isGPU := strings.Contains(name, "gpu") || strings.Contains(name, "/mig-")
		d.HasGPUs = d.HasGPUs || isGPU && count != "0"
	}
}

var (
	dnsLabel = lazy.Regexp(`^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)
	quantity = lazy.Regexp(`^(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?\d+)?$`)
)

func parseDNSLabel(text string) (string, error) {
	if !dnsLabel().MatchString(text) {
		return "", fmt.Errorf(
			"%q is not a Kubernetes name; use at most 63 small letters, digits and inner dashes", text)
	}
	return text, nil
}

func parseID(text string) (int64, error) {
	id, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return 0, fmt.Errorf("%q is not a numeric id; write it as `id` prints it, as in 1000", text)
	}
	return int64(id), nil
}

func readQuantities(v keys.Value) map[string]string {
	v.Pairs(func(at keys.Value, _, text string) {
		if !quantity().MatchString(text) {
			at.Refuse("%s: %q is not a Kubernetes quantity; write it as 2, 500m or 4Gi", at.Name(), text)
		}
	})
	return v.Table()
}

func readVolume(v keys.Value) site.Volume {
	claim, hasClaim := v.Value.Find("claim")
	path, hasPath := v.Value.Find("path")
	if !hasClaim || !hasPath || len(v.Value.Entries) > 2 {
		v.Refuse("a volume has a claim and a path, as in %s: [{claim: data, path: /data}]", v.Name())
		return site.Volume{}
	}
	volume := site.Volume{Claim: v.Child(claim).Word(), Path: v.Child(path).Text()}
	if !strings.HasPrefix(volume.Path, "/") {
		v.Child(path).Refuse("a volume cannot be mounted at %q; give a path that starts with /", volume.Path)
	}
	return volume
}
