package api

import "github.com/sortie-hpc/sortie/internal/task"

// Service is a task that stays up, and has no outcome yet.
type Service struct {
	Name    string       `json:"name"` // the name of the service's step, or else of its job
	Index   int64        `json:"index"`
	Ordinal task.Ordinal `json:"ordinal"`
	Ready   bool         `json:"ready"`
	Host    string       `json:"host"` // empty while it waits
	// Port, Address and Pages are set while it is ready. Address is what a client dials.
	Port    int         `json:"port"`
	Address string      `json:"address"`
	Pages   []task.Page `json:"pages"`
	Reason  string      `json:"reason"` // why it is not ready
}
