package bridge

import (
	"context"
	"errors"

	"github.com/sortie-hpc/sortie/internal/peer/sockets"
)

// openGateway answers with all that a process needs to connect to the job's tasks. The script's gateway is opened when
// it is first asked for.
func (b *bridge) openGateway(ctx context.Context) (_ reply, err error) {
	if b.composer == nil {
		return reply{}, errors.New("only the executor that made a job can connect to its tasks")
	}
	if b.gateway == "" {
		b.gateway, err = sockets.ServeScript(ctx, b.client, b.session.Peers())
	}
	return reply{Job: b.job, Client: b.composer.next.Client, Gateway: b.gateway}, err
}
