package relay

import (
	"testing"

	"github.com/sortie-hpc/sortie/internal/api"
)

func TestAPieceReachesOnlyTheWorkerThatAskedForItsOffset(t *testing.T) {
	var exchange Stdin
	got := make(chan *api.StdinPiece)
	go func() { got <- exchange.Ask(t.Context(), 1, 5) }()
	if request := exchange.Next(t.Context(), 1); request.Offset != 5 {
		t.Fatalf("the client was asked for offset %d", request.Offset)
	}
	exchange.Answer(2, &api.StdinPiece{Offset: 5, Data: []byte("another job's")})
	exchange.Answer(1, &api.StdinPiece{Offset: 0, Data: []byte("another offset")})
	exchange.Answer(1, &api.StdinPiece{Offset: 5, Data: []byte("wanted")})
	if piece := <-got; string(piece.Data) != "wanted" {
		t.Errorf("the worker got %q", piece.Data)
	}
}
