// Package globus translates a Globus Compute endpoint config into the tree of a native site file.
// It follows releases 2.20 to 4.15. Each entry keeps the line and the name of the key that it came
// from, so the native reader's messages point into the config. Start with [Translate].
package globus

import (
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/site/yamlfile"
)

var (
	serviceKeys = []string{
		"display_name", "debug", "heartbeat_period", "heartbeat_threshold", "idle_heartbeats_soft",
		"idle_heartbeats_hard", "log_dir", "stdout", "stderr", "amqp_port", "environment", "local_compute_services",
		"high_assurance", "allowed_functions", "admins", "authentication_policy", "subscription_id",
		"detach_endpoint", "executors",
	}
	managerKeys = []string{
		"public", "email", "identity_mapping_config_path", "user_config_template_path", "user_config_schema_path",
		"audit_log_path", "pam", "mu_child_ep_grace_period_s", "multi_user", "force_mu_allow_same_user",
	}
)

// IsConfig reports whether a file is meant for Globus Compute. Root may be nil.
func IsConfig(root *yamlfile.Node) bool {
	if root == nil {
		return false
	}
	_, native := root.Find("pools")
	return !native && slices.ContainsFunc(root.Entries, func(entry yamlfile.Entry) bool {
		_, hasProvider := entry.Value.Find("provider")
		_, hasType := entry.Value.Find("type")
		known := entry.Key == "engine" || slices.Contains(serviceKeys, entry.Key)
		return known || slices.Contains(managerKeys, entry.Key) || hasProvider && hasType
	})
}

// translator gathers the native file's keys.
type translator struct {
	*yamlfile.File
	lines      []string
	site, pool *yamlfile.Node
	sections   []*section
}

// Translate returns a site with one pool, named default. It returns nil after a fault that leaves nothing
// to check. Text is the source that root was parsed from.
func Translate(file *yamlfile.File, root *yamlfile.Node, text string) *yamlfile.Node {
	t := &translator{File: file, lines: strings.Split(text, "\n"), site: mapping(), pool: mapping()}
	top := t.section(yamlfile.Entry{Key: "the config", Line: root.Line, Value: root})
	top.ignore("it is for the Globus Compute service", slices.Concat(serviceKeys, managerKeys)...)
	top.ignore("run those commands yourself, before `sortie up` or after `sortie down`",
		"endpoint_setup", "endpoint_teardown")
	engine, found := top.take("engine")
	if !found {
		t.refuseUnknownKeys()
		if file.Err() == nil {
			t.Refuse(root.Line, "there is no engine, so this is the config of a Globus Compute manager; "+
				"give sortie the user_config_template.yaml.j2 beside it")
		}
		return nil
	}
	if !t.engine(t.section(engine)) {
		return nil
	}
	t.refuseUnknownKeys()
	put(t.site, "pools", engine, mapping(yamlfile.Entry{Key: "default", Line: engine.Line, Value: t.pool}))
	return t.site
}
