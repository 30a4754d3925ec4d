package task

import "github.com/sortie-hpc/sortie/internal/transport/codec"

// Paths are the files and folders that a flag names.
type Paths []string

// UnmarshalCBOR also reads the single path that a journal of format 1 has in place of a list.
func (p *Paths) UnmarshalCBOR(data []byte) error {
	var single string
	if codec.Decode(data, &single) == nil && single != "" {
		*p = Paths{single}
		return nil
	}
	return codec.Decode(data, (*[]string)(p))
}
