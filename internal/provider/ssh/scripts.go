package ssh

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/system/posix"
	"github.com/sortie-hpc/sortie/internal/transport/ssh"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

// blockDir returns shell text for a block's private folder on its host. The folder holds the files place, run,
// access.json, log, pid and exit.
func blockDir(block *provider.Block) string {
	return `"$HOME"/` + ssh.CacheDir + "/" + posix.Quote(block.Tag)
}

// preamble comes before each script about a block. After a reboot another process may have the worker's pid,
// so the function alive also looks at the process's arguments.
func preamble(block *provider.Block) string {
	return "dir=" + blockDir(block) + `
pid=$(cat "$dir/pid" 2>/dev/null)
alive() { [ -n "$pid" ] && tr '\0' '\n' 2>/dev/null <"/proc/$pid/cmdline" | grep -qxF "$dir"; }
`
}

// workerScript runs the setup and the worker. Installed is shell text for the binary, unless the pool names one.
func workerScript(block *provider.Block, installed string) string {
	if block.Pool.Binary != "" {
		installed = posix.Quote(block.Pool.Binary)
	}
	const placeholder = "ACCESS" // for a path that only the host can expand
	args := strings.Replace(posix.Quote(block.WorkerArgs(placeholder)...), placeholder, `"$sortie_access"`, 1)
	return fmt.Sprintf("sortie=%s\nsortie_access=%s/access.json\n%sexec \"$sortie\" %s\n",
		installed, blockDir(block), block.Prepare(), args)
}

// writeAccess returns shell text that replaces the access file atomically. The shell has printf built in,
// so the key appears in no process's arguments.
func writeAccess(access *wire.Access) string {
	text, _ := json.Marshal(access) // strings and numbers cannot fail
	return fmt.Sprintf(`(umask 077 && printf %%s %s >"$dir/access.new" && mv "$dir/access.new" "$dir/access.json")`,
		posix.Quote(string(text)))
}

// supervisor outlives the worker. It records the exit code, and removes the key even if no server is left.
const supervisor = `trap : TERM; ` + posix.BestShell +
	` "$0/run"; code=$?; rm -f "$0/access.json"; echo $code >"$0/exit"`

// startScript starts a block's worker. First it removes the folders that no server has queried for a week.
// It also removes those that this pool left on this host while the host was down, which is safe because a pool has
// only one block on a host at a time. Hosts may share a home, so the file place names each folder's pool and host.
func startScript(block *provider.Block, installed string, access *wire.Access) string {
	place := posix.Quote(block.Pool.Name + " " + block.Host)
	return preamble(block) + `set -e
cd
command -v setsid >/dev/null || { echo "setsid is missing; install util-linux" >&2; exit 1; }
mkdir -p ` + ssh.CacheDir + `
find ` + ssh.CacheDir + `/sortie-* -prune -mtime +6 -exec rm -rf {} + 2>/dev/null || true
for old in "${dir%-*}"-*; do
	if [ "$(cat "$old/place" 2>/dev/null)" = ` + place + ` ]; then rm -rf "$old"; fi
done
mkdir -m 700 "$dir"
printf %s ` + place + ` >"$dir/place"
` + writeAccess(access) + `
printf %s ` + posix.Quote(workerScript(block, installed)) + ` >"$dir/run"
setsid /bin/sh -c ` + posix.Quote(supervisor) + ` "$dir" </dev/null >"$dir/log" 2>&1 &
echo $! >"$dir/pid"`
}

// queryScript prints nothing for a block that was never started. It takes a command to run for a live block.
const queryScript = `if alive; then echo running; %s
elif [ -e "$dir/exit" ]; then echo "the worker exited with code $(cat "$dir/exit")"
elif [ -d "$dir" ]; then echo "the worker was killed, or its host restarted"
fi`

// cancelScript gives the worker ten seconds to end its tasks. Not every sleep takes fractions.
const cancelScript = `if alive; then kill -TERM "-$pid"; fi
deadline=$(($(date +%s) + 10))
while alive && [ "$(date +%s)" -lt "$deadline" ]; do sleep 0.05 2>/dev/null || sleep 1; done
if alive; then kill -KILL "-$pid"; fi
rm -rf "$dir"`

const logScript = `tail -n 20 "$dir/log" | tail -c 8192`
