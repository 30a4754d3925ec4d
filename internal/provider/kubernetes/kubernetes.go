// Package kubernetes runs each block as one pod, which shares no files with the server. Start with [Kind].
//
// The access file is in a Secret that the pod owns. The image needs only a shell and the tools of
// busybox: the pod waits, and the server copies the binary in through the API, as `kubectl cp` would.
package kubernetes

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/goccy/go-yaml"

	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

// Provider is a [provider.Provider]. It remembers things only to avoid repeating work.
type Provider struct {
	copying chan struct{}

	mu         sync.Mutex
	namespaces map[place]*namespace
	deliveries map[string]*delivery // by tag
	hasSecret  map[string]bool      // by tag: the pod's Secret holds this server's access file
}

type place struct{ context, namespace string }

// New returns a provider that has not yet read the kubeconfig.
func New() provider.Provider {
	return &Provider{
		copying: make(chan struct{}, maxCopies), namespaces: map[place]*namespace{},
		deliveries: map[string]*delivery{}, hasSecret: map[string]bool{},
	}
}

// locate finds a block's pod. The block's id, NAMESPACE/NAME, stays right even if the kubeconfig's default changes.
func (k *Provider) locate(block *provider.Block) (*namespace, string, error) {
	at := place{block.Pool.Pod.Context, block.Pool.Pod.Namespace}
	name := podName(block)
	if block.SchedulerID != "" {
		at.namespace, name, _ = strings.Cut(block.SchedulerID, "/")
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.namespaces[at] == nil {
		space, err := openNamespace(at.context, at.namespace)
		if err != nil {
			return nil, "", err
		}
		named := place{at.context, space.name}
		k.namespaces[named] = cmp.Or(k.namespaces[named], space)
		k.namespaces[at] = k.namespaces[named]
	}
	return k.namespaces[at], name, nil
}

// Script returns the pod's manifest, and the pool's setup as a comment.
func (*Provider) Script(block *provider.Block) (string, error) {
	text, err := yaml.MarshalWithOptions(podManifest(block), yaml.UseLiteralStyleIfMultiline(true))
	if setup := block.Prepare(); setup != "" {
		text = fmt.Appendf(text, "# The file %s in the pod's Secret:\n", setupName)
		for line := range strings.Lines(setup) {
			text = append(text, "# "+line...)
		}
	}
	return string(text), err
}

// Submit makes the pod, and then its Secret, which must name its owner.
func (k *Provider) Submit(ctx context.Context, block *provider.Block, access *wire.Access) (string, error) {
	space, name, err := k.locate(block)
	if err != nil {
		return "", &provider.Refusal{Words: err.Error()}
	}
	var made pod
	if err := space.call(ctx, http.MethodPost, "pods", nil, podManifest(block), &made); err != nil {
		return "", asRefusal(err)
	}
	if err := k.writeSecret(ctx, space, &made, block, access); err != nil {
		if removal := space.remove(ctx, "pods/"+name); removal != nil {
			return "", err
		}
		return "", asRefusal(err)
	}
	if block.Pool.Binary == "" {
		_ = k.deliver(space, &made) // there is no earlier try
	}
	return made.id(), nil
}

// asRefusal turns a failure into a [provider.Refusal] if it certainly made no pod.
func asRefusal(err error) error {
	if answer, ok := errors.AsType[*apiError](err); ok {
		// The API has no status code for a full quota, nor for two requests that raced to charge a quota.
		overQuota := strings.Contains(answer.Message, "exceeded quota") ||
			strings.Contains(answer.Message, "status unknown for quota") ||
			answer.code == http.StatusConflict && strings.Contains(answer.Message, "resourcequotas")
		switch {
		case overQuota || answer.code == http.StatusTooManyRequests:
			return &provider.Refusal{Words: answer.Message, Passing: true}
		case answer.code < http.StatusInternalServerError && answer.code != http.StatusConflict:
			return &provider.Refusal{Words: answer.Message}
		}
	}
	network, _ := errors.AsType[*net.OpError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	if untrusted || network != nil && network.Op == "dial" {
		return &provider.Refusal{Words: err.Error()}
	}
	return err
}

func (k *Provider) writeSecret(
	ctx context.Context, space *namespace, owner *pod, block *provider.Block, access *wire.Access,
) error {
	secret := secretManifest(owner, block, access)
	err := space.call(ctx, http.MethodPost, "secrets", nil, secret, nil)
	if hasCode(err, http.StatusConflict) {
		err = space.call(ctx, http.MethodPut, "secrets/"+owner.Metadata.Name, nil, secret, nil)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.hasSecret[owner.tag()] = err == nil
	return err
}

// Query lists each namespace once.
func (k *Provider) Query(ctx context.Context, prefix string, blocks []*provider.Block) ([]provider.Status, error) {
	spaces, known := map[*namespace]bool{}, map[string]*provider.Block{}
	for _, block := range blocks {
		space, _, err := k.locate(block)
		if err != nil {
			return nil, err
		}
		spaces[space] = true
		known[block.Tag] = block
	}
	var statuses []provider.Status
	for space := range spaces {
		var list struct{ Items []*pod }
		err := space.call(ctx, http.MethodGet, "pods", url.Values{"labelSelector": {tagLabel}}, nil, &list)
		if err != nil {
			return nil, err
		}
		for _, found := range list.Items {
			status, block := found.status(time.Now()), known[found.tag()]
			live := status.Phase != provider.Ended
			if block != nil && live {
				k.supply(ctx, space, block, found, &status)
			}
			if block != nil || live && strings.HasPrefix(status.Tag, prefix) {
				statuses = append(statuses, status)
			}
		}
	}
	return statuses, nil
}

// supply gives a live pod what it may lack. An earlier server may have died before it made the Secret or sent
// the binary, or may have listened at another address. Any failure is noted in status.
func (k *Provider) supply(
	ctx context.Context, space *namespace, block *provider.Block, live *pod, status *provider.Status,
) {
	k.mu.Lock()
	hasSecret := k.hasSecret[block.Tag]
	k.mu.Unlock()
	if !hasSecret {
		if access, err := clusterdir.ReadAccess(block.AccessPath()); err == nil {
			err := k.writeSecret(ctx, space, live, block, access)
			if err != nil && !status.Stalled && !status.Hopeless {
				status.Reason = "cannot write the pod's Secret: " + err.Error()
			}
		}
	}
	if block.Pool.Binary != "" {
		return
	}
	if err := k.deliver(space, live); err != nil && !errors.Is(err, errUnwatched) {
		status.Reason = err.Error()
		status.Hopeless = errors.As(err, new(hopelessError))
		if status.Hopeless {
			status.Phase = provider.Queued
		}
	}
}

// Cancel deletes the pods. It deletes their Secrets too, so that no key waits for the garbage collector.
func (k *Provider) Cancel(ctx context.Context, blocks []*provider.Block) error {
	var failures []error
	for _, block := range blocks {
		k.forget(block.Tag)
		space, name, err := k.locate(block)
		if err == nil {
			err = space.remove(ctx, "pods/"+name)
		}
		if err != nil {
			failures = append(failures, fmt.Errorf("cannot delete the pod of %s: %w", block.Tag, err))
			continue
		}
		_ = space.remove(ctx, "secrets/"+name) // if this fails, the Secret still goes with its pod
	}
	return errors.Join(failures...)
}

func (k *Provider) forget(tag string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if last := k.deliveries[tag]; last != nil {
		last.stop()
	}
	delete(k.deliveries, tag)
	delete(k.hasSecret, tag)
}

func (n *namespace) remove(ctx context.Context, path string) error {
	if err := n.call(ctx, http.MethodDelete, path, nil, nil, nil); !hasCode(err, http.StatusNotFound) {
		return err
	}
	return nil
}

// Log returns the end of the container's log.
func (k *Provider) Log(ctx context.Context, block *provider.Block) string {
	space, name, err := k.locate(block)
	if err != nil {
		return ""
	}
	query := url.Values{"container": {container}, "tailLines": {"20"}, "limitBytes": {"8192"}}
	body, err := space.open(ctx, http.MethodGet, "pods/"+name+"/log", query, nil)
	if err != nil {
		return ""
	}
	defer body.Close()
	text, _ := io.ReadAll(body)
	return strings.TrimSpace(string(text))
}
