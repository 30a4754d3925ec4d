package globus

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/sortie-hpc/sortie/internal/site/yamlfile"
	"github.com/sortie-hpc/sortie/internal/system/lazy"
)

var notInName = lazy.Regexp(`[^a-z0-9]+`)

func (t *translator) kubernetes(s *section) {
	t.set("provider", s.Entry, "kubernetes")
	s.copy("image", "image")
	s.convert("namespace", "namespace", "default", strings.TrimSpace)
	t.set("max_blocks", s.Entry, "10")
	t.resources(s, "requests", "init_cpu", "1", "init_mem", "250Mi", "extra_requests")
	t.resources(s, "limits", "max_cpu", "2", "max_mem", "500Mi", "extra_limits")
	t.podSize(s)
	s.convert("pod_name", "prefix", "", func(name string) string {
		return strings.Trim(notInName().ReplaceAllString(strings.ToLower(name), "-"), "-")
	})
	s.copy("user_id", "user")
	s.copy("group_id", "group")
	s.copy("run_as_non_root", "non_root")
	s.copy("secret", "pull_secret")
	s.copy("service_account_name", "service_account")
	s.copy("annotations", "annotations")
	t.volumes(s)
	s.ignore("a block is one pod", "nodes_per_block")
	s.ignore("sortie uses your kubeconfig, or else the settings of the pod that it runs in", "incluster_config")
}

func (t *translator) resources(s *section, native, cpuKey, cpuDefault, memKey, memDefault, extraKey string) {
	resources := mapping()
	entry, cpu := s.text(cpuKey, cpuDefault)
	put(resources, "cpu", entry, scalar(cpu))
	entry, mem := s.text(memKey, memDefault)
	put(resources, "memory", entry, scalar(mem))
	extra := s.child(extraKey)
	extra.acceptAll()
	for _, entry := range extra.Value.Entries {
		put(resources, entry.Key, entry, entry.Value)
	}
	put(t.pool, native, s.Entry, resources)
}

// podSize gives the worker the pod's limits as its size. A quantity that cannot be read is reported with the limits.
func (t *translator) podSize(s *section) {
	entry, text := s.text("max_cpu", "2")
	if cores, err := strconv.ParseFloat(strings.Replace(text, "m", "e-3", 1), 64); err == nil {
		t.set("cpus", entry, fmt.Sprint(max(1, int(cores))))
	}
	entry, text = s.text("max_mem", "500Mi")
	if size, err := humanize.ParseBytes(text); err == nil && size >= 1<<20 {
		t.set("mem", entry, fmt.Sprint(size>>20, "M"))
	}
}

func (t *translator) volumes(s *section) {
	entry, found := s.take("persistent_volumes")
	if !found {
		return
	}
	volumes := list()
	for _, pair := range entry.Value.OneOrMany() {
		if len(pair.Elements) != 2 {
			t.Refuse(entry.Line, "persistent_volumes takes pairs of a claim and a path, as in [[data, /data]]")
			return
		}
		volumes.Elements = append(volumes.Elements, mapping(
			yamlfile.Entry{Key: "claim", Line: pair.Line, Value: pair.Elements[0]},
			yamlfile.Entry{Key: "path", Line: pair.Line, Value: pair.Elements[1]}))
	}
	put(t.pool, "volumes", entry, volumes)
}
