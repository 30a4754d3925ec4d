package provider

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/system/binaries"
	"github.com/sortie-hpc/sortie/internal/system/posix"
)

// missingBinary ends a script that has found no sortie to run.
const missingBinary = `if [ ! -x "$sortie" ]; then
	echo "sortie: $(uname -n) is $(uname -m), and sees no sortie for that${sortie:+ at $sortie}." >&2
	echo "Copy the release's sortie-linux-$sortie_arch there," >&2
	echo "or build one in sortie's source tree:" >&2
	echo "CGO_ENABLED=0 GOOS=linux GOARCH=$sortie_arch go build -o ${sortie:-PATH} ./cmd/sortie" >&2
	echo "or set the pool's binary to a path that the nodes see." >&2
	exit 1
fi
`

// ChooseBinary returns shell text for nodes that see this host's files. The text sets $sortie to the
// binary for the node's architecture, or ends the script with advice.
func (b *Block) ChooseBinary() (string, error) {
	var cases strings.Builder
	for _, machine := range slices.Sorted(maps.Keys(binaries.Architectures)) {
		goarch := binaries.Architectures[machine]
		path, err := binaries.Path(goarch)
		if err != nil {
			return "", err
		}
		fmt.Fprintf(&cases, "%s) sortie=%s sortie_arch=%s ;;\n", machine, posix.Quote(path), goarch)
	}
	text := "case $(uname -m) in\n" + cases.String() + "*) sortie= sortie_arch=ARCH ;;\nesac\n"
	if b.Pool.Binary != "" {
		text += fmt.Sprintf("if %s --version >/dev/null; then sortie=%[1]s; fi\n", posix.Quote(b.Pool.Binary))
	}
	return text + missingBinary, nil
}
