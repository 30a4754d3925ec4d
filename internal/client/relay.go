package client

import (
	"context"
	"fmt"
	"net"
	"net/url"

	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

// Relay returns a connection to the port of the worker with a token, through the server. Unlike the other requests, it
// is tried only once.
func (c *Client) Relay(ctx context.Context, token string) (net.Conn, error) {
	return c.Conn.upgrade(ctx, "/v1/relays?worker="+url.QueryEscape(token))
}

// AnswerRelay is the worker's side of [Client.Relay]. The server has sent the worker the relay's id.
func (c *Client) AnswerRelay(ctx context.Context, id uint64) (net.Conn, error) {
	return c.Conn.upgrade(ctx, fmt.Sprint("/v1/relays/", id))
}

func (c *Conn) upgrade(ctx context.Context, path string) (net.Conn, error) {
	conn, err := c.dial(ctx)
	if err != nil {
		return nil, err
	}
	if err := wire.Upgrade(ctx, conn, path); err != nil {
		go wire.Drop(conn) // a stream through ssh cannot be closed while its link is silent
		return nil, err
	}
	return conn, nil
}
