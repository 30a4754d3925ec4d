package remote

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/system/inherit"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/ssh"
)

// loginTimeout allows for a profile that loads many modules from a busy file system.
const loginTimeout = time.Minute

// SettingsCommand is the hidden command that prints its umask and limits as JSON.
const SettingsCommand = "print-settings"

// selfVariable holds this program's path, because no way of quoting a path works in every shell.
const selfVariable = "SORTIE_RELAY"

// AdoptLoginEnvironment gives this process the environment that the user has after a plain `ssh HOST`.
// A command that ssh runs reads no profile, so it has no modules, and often no sbatch.
func AdoptLoginEnvironment() error {
	ctx, cancel := context.WithTimeout(context.Background(), loginTimeout)
	defer cancel()
	self, err := os.Executable()
	if err != nil {
		return err
	}
	path := cmp.Or(os.Getenv("SHELL"), "/bin/sh")
	login := exec.CommandContext(ctx, path)
	// A dash before the name, with the script on stdin, makes a login shell of every shell, including csh.
	login.Args[0] = "-" + filepath.Base(path)
	login.Stdin = strings.NewReader(fmt.Sprintf("echo; echo %s; /usr/bin/env -0; /usr/bin/env \"$%s\" %s; exit\n",
		ssh.Mark, selfVariable, SettingsCommand))
	login.Env = append(os.Environ(), selfVariable+"="+self)
	login.WaitDelay = 100 * time.Millisecond // a profile may leave an agent behind
	output, _ := login.Output()
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("the login shell, %s, has not read its profile after %s; "+
			"see what it waits for when it has no terminal", path, loginTimeout)
	}
	// If the profile ends the shell, there is no listing, and the environment stays as ssh gave it.
	_, listing, _ := bytes.Cut(output, []byte("\n"+ssh.Mark+"\n"))
	end := bytes.LastIndexByte(listing, 0) + 1
	var theirs task.Settings
	if err := json.NewDecoder(bytes.NewReader(listing[end:])).Decode(&theirs); err == nil {
		inherit.Adopt(&theirs)
	}
	for variable := range bytes.SplitSeq(listing[:end], []byte{0}) {
		if name, value, ok := strings.Cut(string(variable), "="); ok {
			_ = os.Setenv(name, value)
		}
	}
	// The values of the first four are valid only while this ssh session lasts.
	for _, name := range []string{"SSH_AUTH_SOCK", "SSH_CLIENT", "SSH_CONNECTION", "DISPLAY", selfVariable} {
		_ = os.Unsetenv(name)
	}
	// Tasks may call sortie, which the user may never have installed on this host.
	return os.Setenv("PATH", os.Getenv("PATH")+string(os.PathListSeparator)+filepath.Dir(self))
}
