package wire

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"
)

// streamProtocol is what an HTTP request asks for to turn its connection into a plain byte stream.
const streamProtocol = "sortie-stream"

// Refusal is an answer with another status than the request hoped for.
type Refusal struct {
	Status  int
	Message string
}

func (r *Refusal) Error() string { return r.Message }

// ReadRefusal reads an answer that was written by [http.Error], and closes its body.
func ReadRefusal(answer *http.Response) *Refusal {
	defer answer.Body.Close()
	text, _ := io.ReadAll(io.LimitReader(answer.Body, 4<<10))
	if len(text) == 0 {
		return &Refusal{answer.StatusCode, answer.Status}
	}
	return &Refusal{answer.StatusCode, strings.TrimSpace(string(text))}
}

// Upgrade posts a request on a new connection, which then is a plain byte stream to the request's handler. After an
// error, which may be a [*Refusal], the caller must close the connection.
func Upgrade(ctx context.Context, conn net.Conn, path string) error {
	request, err := http.NewRequest(http.MethodPost, "http://sortie"+path, nil)
	if err != nil {
		return err
	}
	request.Header.Set("Connection", "Upgrade")
	request.Header.Set("Upgrade", streamProtocol)
	stop := context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })
	err = exchange(conn, request)
	if !stop() {
		return context.Cause(ctx)
	}
	return err
}

func exchange(conn net.Conn, request *http.Request) error {
	if err := request.Write(conn); err != nil {
		return err
	}
	answer, err := http.ReadResponse(bufio.NewReader(byteByByte{conn}), request)
	if err != nil {
		return err
	}
	if answer.StatusCode != http.StatusSwitchingProtocols {
		return ReadRefusal(answer)
	}
	return nil
}

// byteByByte keeps a buffer from taking the first bytes of the stream that follows an answer.
type byteByByte struct{ io.Reader }

func (r byteByByte) Read(into []byte) (int, error) { return r.Reader.Read(into[:min(len(into), 1)]) }

// AcceptUpgrade answers [Upgrade]. The caller must close the connection.
func AcceptUpgrade(w http.ResponseWriter) (net.Conn, error) {
	w.Header().Set("Connection", "Upgrade")
	w.Header().Set("Upgrade", streamProtocol)
	w.WriteHeader(http.StatusSwitchingProtocols)
	conn, buffers, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return nil, fmt.Errorf("cannot take over the connection: %w", err)
	}
	if buffers.Reader.Buffered() > 0 {
		Drop(conn)
		return nil, errors.New("the stream began before its request was answered")
	}
	return conn, nil
}
