package bridge

import (
	"cmp"
	"context"
	"errors"

	"github.com/sortie-hpc/sortie/internal/task"
)

// This file has the messages by which Python sends, fetches and drops large values.

// addPart stores a part. Python waits for the answer only if the part is the value of a put, which it may fetch later.
func (b *bridge) addPart(ctx context.Context, m *message) error {
	err := b.blobs.addPart(ctx, m)
	if err != nil || m.ID == 0 {
		return err
	}
	b.fetcher.isNeeded.Store(true)
	if reason, refused := b.blobs.refused[b.blobs.parts[m.Name]]; refused {
		err = errors.New(reason)
	}
	b.answer(m, reply{}, err)
	return nil
}

// handleValues handles a drop, release or fetch message, none of which waits for the server.
func (b *bridge) handleValues(m *message) {
	switch m.Type {
	case "drop":
		b.blobs.dropPart(m.Name)
	case "release":
		futures := make([]release, min(len(m.Ordinals), len(m.NeededBy)))
		for i := range futures {
			futures[i] = release{future: m.Ordinals[i], neededBy: m.NeededBy[i]}
		}
		b.releases.add(futures...)
	case "fetch":
		b.answerFetch(m)
	}
}

func (b *bridge) answerFetch(m *message) {
	w := wanted{call: task.ID{Job: cmp.Or(m.Job, b.job), Ordinal: m.Ordinal}, values: m.Values, copy: m.Copy}
	problem := unreadValue
	if m.Name != "" {
		w.values, problem = []task.Value{{Blob: b.blobs.parts[m.Name]}}, "the value that was put could not be read: "
	}
	b.fetcher.start(w, func(got pickles) {
		d := detail{Files: got.files, Sizes: sizesOf(append([][]byte{nil, nil}, got.data...))}
		b.out.write(reply{Type: "reply", ID: m.ID, Details: []detail{d}}, got.data...)
	}, func(err error) {
		b.answer(m, reply{Lost: problem + err.Error()}, nil)
	})
}
