package provider

import "github.com/sortie-hpc/sortie/internal/transport/wire"

// TagPrefix starts the tags of a cluster's blocks. It tells them from those of the user's other
// clusters, whatever their hosts and paths.
func TagPrefix(key wire.Key) string { return "sortie-" + key.Fingerprint()[:8] + "-" }
