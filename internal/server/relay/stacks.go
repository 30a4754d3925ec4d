package relay

import (
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/server/links"
)

// Stacks holds, by id, the questions about running tasks that workers have yet to answer. The server's loop owns it.
type Stacks map[uint64]openQuestion

type openQuestion struct {
	link   *links.Link
	answer chan *protocol.StacksAnswer
}

// Ask sends a question on a link, which may be nil. The channel gets one answer, unless the question is deleted first.
func (s Stacks) Ask(l *links.Link, question protocol.StacksQuestion) <-chan *protocol.StacksAnswer {
	answer := make(chan *protocol.StacksAnswer, 1)
	s[question.ID] = openQuestion{l, answer}
	l.Send(&protocol.ToWorker{Stacks: []protocol.StacksQuestion{question}})
	if l == nil {
		s.Answer(&protocol.StacksAnswer{ID: question.ID, Fault: "it is not connected"})
	}
	return answer
}

// Answer passes a worker's answer to whoever still waits for it.
func (s Stacks) Answer(answer *protocol.StacksAnswer) {
	if question, open := s[answer.ID]; open {
		delete(s, answer.ID)
		question.answer <- answer
	}
}

// Closed answers for a worker whose connection has ended.
func (s Stacks) Closed(l *links.Link) {
	for id, question := range s {
		if question.link == l {
			s.Answer(&protocol.StacksAnswer{ID: id, Fault: "its connection ended before it answered"})
		}
	}
}
