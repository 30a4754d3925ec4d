package disk

import (
	"errors"
)

// ErrDamaged says that an entry or a blob has changed since it was written.
var ErrDamaged = errors.New("it is damaged")
