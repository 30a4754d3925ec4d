package ssh

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

// CacheDir is under the remote home. It holds a folder for each binary, and a private one for each
// block, with the files place, run, access.json, log, pid and exit.
const CacheDir = ".cache/sortie"

// blockDir is shell text.
func blockDir(block *provider.Block) string {
	return `"$HOME"/` + CacheDir + "/" + provider.QuotePOSIX(block.Tag)
}

// preamble comes before each script about a block. After a reboot the pid may be another
// process's, so alive reads its arguments.
func preamble(block *provider.Block) string {
	return "dir=" + blockDir(block) + `
pid=$(cat "$dir/pid" 2>/dev/null)
alive() { [ -n "$pid" ] && tr '\0' '\n' 2>/dev/null <"/proc/$pid/cmdline" | grep -qxF "$dir"; }
`
}

// workerScript runs the setup and the worker. Binary is shell text.
func workerScript(block *provider.Block, binary string) string {
	const placeholder = "ACCESS" // for a path that only the host can expand
	args := strings.Replace(provider.QuotePOSIX(block.WorkerArgs(placeholder)...), placeholder, `"$sortie_access"`, 1)
	return fmt.Sprintf("sortie=%s\nsortie_access=%s/access.json\n%sexec \"$sortie\" %s\n", binary, blockDir(block), block.Prepare(), args)
}

// writeAccess replaces the access file in one step. The shell's own printf keeps the key out of any process's arguments.
func writeAccess(access *wire.Access) (string, error) {
	text, err := json.Marshal(access)
	return fmt.Sprintf(`(umask 077 && printf %%s %s >"$dir/access.new" && mv "$dir/access.new" "$dir/access.json")`,
		provider.QuotePOSIX(string(text))), err
}

// overseer outlives the worker, to note how it ended and to remove the key even with no server left.
const overseer = `trap : TERM; ` + provider.BestShell + ` "$0/run"; code=$?; rm -f "$0/access.json"; echo $code >"$0/exit"`

// startScript first clears away the folders that no server has queried for a week, and those that
// this pool left on this host while it was down, as a pool has one block on a host at a time.
// Hosts and pools may share a home, so each folder names its place.
func startScript(block *provider.Block, binary, writeAccess string) string {
	place := provider.QuotePOSIX(block.Pool.Name + " " + block.Host)
	return preamble(block) + `set -e
cd
command -v setsid >/dev/null || { echo "setsid is missing; install util-linux" >&2; exit 1; }
mkdir -p ` + CacheDir + `
find ` + CacheDir + `/sortie-* -prune -mtime +6 -exec rm -rf {} + 2>/dev/null || true
for old in "${dir%-*}"-*; do
	if [ "$(cat "$old/place" 2>/dev/null)" = ` + place + ` ]; then rm -rf "$old"; fi
done
mkdir -m 700 "$dir"
printf %s ` + place + ` >"$dir/place"
` + writeAccess + `
printf %s ` + provider.QuotePOSIX(workerScript(block, binary)) + ` >"$dir/run"
setsid /bin/sh -c ` + provider.QuotePOSIX(overseer) + ` "$dir" </dev/null >"$dir/log" 2>&1 &
echo $! >"$dir/pid"`
}

// queryScript prints nothing for a block that was never started. It takes what to do for a live one.
const queryScript = `if alive; then echo running; %s
elif [ -e "$dir/exit" ]; then echo "the worker exited with code $(cat "$dir/exit")"
elif [ -d "$dir" ]; then echo "the worker was killed, or its host restarted"
fi`

// cancelScript gives the worker ten seconds to end its tasks. Not every sleep takes fractions.
const cancelScript = `if alive; then kill -TERM "-$pid"; fi
patience=$(($(date +%s) + 10))
while alive && [ "$(date +%s)" -lt "$patience" ]; do sleep 0.05 2>/dev/null || sleep 1; done
if alive; then kill -KILL "-$pid"; fi
rm -rf "$dir"`

const logScript = `tail -n 20 "$dir/log" | tail -c 8192`
