package sitefile

import (
	"net/netip"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/site/yamlfile"
)

// budgetedPodWalltime bounds a pod, as a budget is charged a block's whole walltime in advance.
const budgetedPodWalltime = time.Hour

var siteKeys = []string{"pools", "interface", "address", "budget_node_hours"}

// readSite reads a native file's tree. After a fault, the result means nothing.
func readSite(file *yamlfile.File, root *yamlfile.Node) *site.Site {
	loaded := &site.Site{}
	poolsLine := root.Line
	for _, entry := range root.Entries {
		v := value{file, entry}
		_, ofPool := findKey(entry.Key)
		switch {
		case entry.Key == "interface":
			loaded.Interface = v.word()
		case entry.Key == "address":
			loaded.Address = v.address()
		case entry.Key == "budget_node_hours":
			loaded.BudgetNodeHours = parsed(v, parseHours)
		case entry.Key == "pools":
			poolsLine = entry.Line
			for _, pool := range entry.Value.Entries {
				loaded.Pools = append(loaded.Pools, readPool(file, pool))
			}
		case entry.Value.Anchored: // any key may hold an anchor for the pools to share
		case ofPool || entry.Key == "provider":
			v.refuse("%s is a key of a pool; put it under pools and the pool's name", entry.Key)
		default:
			v.refuse("%s is not a key of a site file%s", entry.Key,
				yamlfile.Suggest(entry.Key, siteKeys, "it has pools, interface, address and budget_node_hours"))
		}
	}
	if address, _ := root.Find("address"); loaded.Address != "" && loaded.Interface != "" {
		file.Refuse(address.Line, "address and interface both say how workers reach the server; keep one")
	}
	if len(loaded.Pools) == 0 {
		file.Refuse(poolsLine, "there are no pools; give each by name, as in pools: {cpu: {provider: slurm, walltime: 30m}}")
	}
	noteLoopback(file, root, loaded)
	for i := range loaded.Pools {
		if pool := &loaded.Pools[i]; loaded.BudgetNodeHours > 0 && pool.Provider == site.Kubernetes && pool.Walltime == 0 {
			pool.Walltime = budgetedPodWalltime
		}
	}
	return loaded
}

func noteLoopback(file *yamlfile.File, root *yamlfile.Node, loaded *site.Site) {
	if !slices.ContainsFunc(loaded.Pools, func(p site.Pool) bool { return p.Provider != site.Local }) {
		return
	}
	key, text := "address", loaded.Address
	if loaded.Interface == "lo" {
		key, text = "interface", "lo"
	} else if ip, _ := netip.ParseAddr(text); !ip.IsLoopback() && !ip.IsUnspecified() && text != "localhost" {
		return
	}
	entry, _ := root.Find(key)
	file.Note(entry.Line, "%s %s cannot be reached from other nodes; remove it, and workers try every address", key, text)
}
