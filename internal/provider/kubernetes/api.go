package kubernetes

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/sortie-hpc/sortie/internal/version"
)

// namespace is one namespace of one cluster's API. It speaks plain JSON, because the generated
// types and their clients would slow the start of every sortie command.
type namespace struct {
	name   string
	config *rest.Config
	client *http.Client
	base   *url.URL
}

// openNamespace reads the kubeconfig, or else the settings of the pod that this process is in.
// An empty context or name means the default of those settings.
func openNamespace(kubeContext, name string) (*namespace, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.MigrationRules = nil // the user's files are only read
	overrides := &clientcmd.ConfigOverrides{CurrentContext: kubeContext}
	opened, err := namespaceFrom(clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides), name)
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no Kubernetes cluster is configured; " +
			"set KUBECONFIG, or write ~/.kube/config, and start sortie again")
	} else if err != nil {
		return nil, fmt.Errorf("cannot use the kubeconfig: %w; `kubectl config view` shows what it holds", err)
	}
	return opened, nil
}

func namespaceFrom(loader clientcmd.ClientConfig, name string) (*namespace, error) {
	config, err := loader.ClientConfig()
	if err == nil && name == "" {
		name, _, err = loader.Namespace()
	}
	if err != nil {
		return nil, err
	}
	config.UserAgent = "sortie/" + version.Release
	if config.ExecProvider != nil {
		config.ExecProvider.StdinUnavailable = true // a credential plugin must not prompt
	}
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	return &namespace{name, config, client, server.JoinPath("api/v1/namespaces", name)}, nil
}

func (n *namespace) url(path string, query url.Values) string {
	address := n.base.JoinPath(path)
	address.RawQuery = query.Encode()
	return address.String()
}

// apiError is the API's answer to a request that it did not carry out.
type apiError struct {
	code    int
	Message string `json:"message"`
}

func (e *apiError) Error() string { return e.Message }

func hasCode(err error, code int) bool {
	failure, ok := errors.AsType[*apiError](err)
	return ok && failure.code == code
}

// open sends a request, and returns the body of the answer. If the request was not carried out, it returns an error.
func (n *namespace) open(
	ctx context.Context, method, path string, query url.Values, object any,
) (io.ReadCloser, error) {
	var body bytes.Buffer
	if object != nil {
		if err := json.NewEncoder(&body).Encode(object); err != nil {
			return nil, err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, n.url(path, query), &body)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := n.client.Do(request)
	if err != nil {
		return nil, fmt.Errorf("cannot reach Kubernetes at %s: %w; try `kubectl get pods` on this host",
			n.base.Host, errors.Unwrap(err))
	}
	if response.StatusCode < http.StatusMultipleChoices {
		return response.Body, nil
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(io.LimitReader(response.Body, 16<<10))
	failure := &apiError{code: response.StatusCode}
	_ = json.Unmarshal(text, failure) // a proxy may answer in plain text
	failure.Message = cmp.Or(failure.Message, strings.TrimSpace(string(text)), response.Status)
	return nil, failure
}

// call sends object and decodes the answer into reply. Either may be nil.
func (n *namespace) call(ctx context.Context, method, path string, query url.Values, object, reply any) error {
	body, err := n.open(ctx, method, path, query, object)
	if err != nil {
		return err
	}
	defer body.Close()
	if reply == nil {
		_, _ = io.Copy(io.Discard, body)
		return nil
	}
	return json.NewDecoder(body).Decode(reply)
}
