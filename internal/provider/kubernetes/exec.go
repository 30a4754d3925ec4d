package kubernetes

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	gorilla "github.com/gorilla/websocket"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/transport/websocket"
	"k8s.io/streaming/pkg/httpstream"
)

// execProtocol starts each message with its channel number. It cannot close stdin, but every cluster supports it.
const execProtocol = "v4.channel.k8s.io"

const (
	stdinChannel = iota
	stdoutChannel
	stderrChannel
	outcomeChannel
)

// scriptError is the failure of a script that the pod did run.
type scriptError struct{ error }

// exec runs shell text in a pod, and returns its output. The text must know how much input to read.
func (n *namespace) exec(ctx context.Context, pod, script string, input io.Reader) (string, error) {
	query := url.Values{
		"container": {container}, "command": {"/bin/sh", "-c", script},
		"stdin": {strconv.FormatBool(input != nil)}, "stdout": {"true"}, "stderr": {"true"},
	}
	conn, err := n.upgrade(ctx, n.url("pods/"+pod+"/exec", query))
	if err != nil {
		return "", err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if input != nil {
		go feed(conn, input)
	}
	var stdout, stderr strings.Builder
	for {
		_, message, err := conn.ReadMessage()
		if err != nil {
			return "", fmt.Errorf("the connection to the pod broke: %w", err)
		}
		if len(message) < 2 {
			continue
		}
		switch message[0] {
		case stdoutChannel:
			stdout.Write(message[1:])
		case stderrChannel:
			stderr.Write(message[1:])
		case outcomeChannel:
			var outcome struct{ Status, Message string }
			err := json.Unmarshal(message[1:], &outcome)
			switch {
			case err != nil || outcome.Status == "Success":
				return stdout.String(), err
			case stderr.Len() > 0:
				return "", scriptError{errors.New(strings.TrimSpace(stderr.String()))}
			default:
				return "", errors.New(outcome.Message)
			}
		}
	}
}

func (n *namespace) upgrade(ctx context.Context, address string) (*gorilla.Conn, error) {
	transport, holder, err := websocket.RoundTripperFor(n.config)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	conn, err := websocket.Negotiate(transport, holder, request, execProtocol)
	if failure, ok := errors.AsType[*httpstream.UpgradeFailureError](err); ok {
		if answer, ok := errors.AsType[*apierrors.StatusError](failure.Cause); ok {
			return nil, &apiError{int(answer.ErrStatus.Code), answer.ErrStatus.Message}
		}
	}
	return conn, err
}

// feed sends a script its input. If the input fails, feed closes the connection, or the script would wait forever.
func feed(conn *gorilla.Conn, input io.Reader) {
	message := make([]byte, 1+32<<10)
	message[0] = stdinChannel
	for {
		count, err := input.Read(message[1:])
		if count > 0 && conn.WriteMessage(gorilla.BinaryMessage, message[:1+count]) != nil {
			return
		}
		if err != nil {
			if !errors.Is(err, io.EOF) {
				_ = conn.Close()
			}
			return
		}
	}
}
