package clusterdir

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/sortie-hpc/sortie/internal/system/disk"
	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

const (
	// RenewInterval is how often an owner calls [Claim.Renew].
	RenewInterval = 2 * time.Second
	// announceTimeout is how long a server may take between its claim and its access file.
	announceTimeout = 3 * time.Second
	// failureSize bytes are reserved in a claim, so that a server can record why it stopped even on a full disk.
	failureSize = 512
)

// OwnedError says that a live server has the directory.
type OwnedError struct {
	Dir    Dir
	Access *wire.Access
}

func (e *OwnedError) Error() string {
	return fmt.Sprintf("a server is already running on %s (pid %d) for %s", e.Access.Host, e.Access.PID, e.Dir)
}

// ErrSuperseded says that a newer server has claimed the directory.
var ErrSuperseded = errors.New("another server has taken over the directory")

// ErrClaimMissing says that the claim has gone, though no newer one is to be seen.
var ErrClaimMissing = errors.New("the server's claim on the directory has been deleted")

// Claim is one epoch's ownership of a directory. It is the file epochs/N, made with O_EXCL. The file has room for a
// failure message, followed by a random token. The token tells this claim from one with the same number in a directory
// that was deleted and made again.
type Claim struct {
	Access   wire.Access
	Listener *wire.Listener
	dir      Dir
	token    []byte
	// accessMissing says that the last renewal found no access file.
	accessMissing bool
}

// Claim makes this process the owner, unless the last owner is still alive. It listens on the last owner's port if that
// is free. It then completes the given access and writes it as the access file.
func (d Dir) Claim(ctx context.Context, reach wire.Reach, access wire.Access) (*Claim, error) {
	if err := os.MkdirAll(d.epochs(), 0o700); err != nil {
		return nil, err
	}
	for ctx.Err() == nil {
		last, previous := d.lastOwner()
		if err := d.checkGone(ctx, previous); err != nil {
			return nil, err
		}
		claim, err := d.claimEpoch(last+1, previous, reach, access)
		if !errors.Is(err, fs.ErrExist) { // the loser of a race looks again, and finds the winner
			return claim, err
		}
	}
	return nil, ctx.Err()
}

func (d Dir) epochs() string { return d.path("epochs") }

func (d Dir) epochFile(epoch uint32) string { return filepath.Join(d.epochs(), fmt.Sprint(epoch)) }

// claimed lists the epochs that have a claim, and the highest.
func (d Dir) claimed() (epochs []uint32, last uint32) {
	entries, _ := os.ReadDir(d.epochs())
	for _, entry := range entries {
		if epoch, err := strconv.ParseUint(entry.Name(), 10, 32); err == nil {
			epochs, last = append(epochs, uint32(epoch)), max(last, uint32(epoch))
		}
	}
	return epochs, last
}

// lastOwner returns the highest epoch, and the access file if there is a sound one.
func (d Dir) lastOwner() (uint32, *wire.Access) {
	for deadline := time.Now().Add(announceTimeout); ; time.Sleep(20 * time.Millisecond) {
		_, last := d.claimed()
		access, _ := d.Access()
		if access != nil && access.Epoch >= last {
			return access.Epoch, access
		}
		info, err := os.Stat(d.epochFile(last))
		if err != nil || time.Since(info.ModTime()) > announceTimeout || time.Now().After(deadline) {
			return last, access
		}
	}
}

func (d Dir) mayBeOwnedBy(owner *wire.Access) bool {
	return owner != nil && !owner.Stopped && d.Describes(owner)
}

// CheckUnowned fails with an [OwnedError] if the server of an access file, which may be nil, answers.
// Unlike a claim, it changes nothing and does not wait.
func (d Dir) CheckUnowned(ctx context.Context, owner *wire.Access) error {
	if !d.mayBeOwnedBy(owner) {
		return nil
	}
	conn, err := wire.Dial(ctx, owner, wire.HTTP)
	if err != nil {
		return nil
	}
	wire.Drop(conn)
	return &OwnedError{Dir: d, Access: owner}
}

// checkGone fails with an [OwnedError] unless the last owner has stopped, died or hung.
func (d Dir) checkGone(ctx context.Context, owner *wire.Access) error {
	if err := d.CheckUnowned(ctx, owner); err != nil || !d.mayBeOwnedBy(owner) {
		return err
	}
	if _, running := process.Birth(owner.PID); owner.Here() && !running {
		return nil
	}
	// A firewall or a cut link may separate the two hosts. An owner that still renews its claim is alive.
	before := d.renewedAt(owner.Epoch)
	time.Sleep(2 * RenewInterval)
	if d.renewedAt(owner.Epoch) == before {
		return nil
	}
	owned := &OwnedError{Dir: d, Access: owner}
	return fmt.Errorf("%w, but cannot be reached from here; log in to %s to use it or stop it", owned, owner.Host)
}

// Describes reports whether an access file is this directory's own, and not one that came with a copy.
func (d Dir) Describes(access *wire.Access) bool {
	mine, err := os.Stat(string(d))
	theirs, otherErr := os.Stat(access.Dir)
	return err != nil || otherErr != nil || os.SameFile(mine, theirs)
}

// renewedAt returns when a claim was last renewed. It opens the file, because NFS may answer a plain stat from its
// cache.
func (d Dir) renewedAt(epoch uint32) (changed int64) {
	file, err := os.Open(d.epochFile(epoch))
	if err != nil {
		return 0
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil {
		changed = info.ModTime().UnixNano()
	}
	return changed
}

func (d Dir) claimEpoch(
	epoch uint32, previous *wire.Access, reach wire.Reach, access wire.Access,
) (_ *Claim, err error) {
	access.Dir, access.Epoch, access.PID = string(d), epoch, os.Getpid()
	access.Host, err = os.Hostname()
	if err != nil {
		return nil, err
	}
	// The key outlives a crash, as workers that joined by a copy of the file cannot read a new one.
	if previous != nil && previous.Key.Valid() && d.Describes(previous) {
		access.Key, access.Port = previous.Key, previous.Port
	} else {
		access.Key, err = wire.NewKey()
	}
	if err != nil {
		return nil, err
	}
	access.Interface = reach.Interface
	access.WorkerPorts, err = wire.WorkerPorts()
	if err != nil && reach.Outside {
		return nil, err
	}
	listener, err := wire.Listen(access.Key, reach, access.Port)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = listener.Close()
		}
	}()
	access.Port, access.Addresses = listener.Port, listener.Addresses

	token := []byte(rand.Text())
	if err := d.writeClaim(epoch, token); err != nil {
		return nil, err
	}
	epochs, last := d.claimed()
	if last > epoch {
		return nil, fs.ErrExist
	}
	// Removing their claims stops the earlier owners, because each checks its own claim after every sync.
	for _, older := range epochs {
		if older < epoch {
			if err := os.Remove(d.epochFile(older)); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return nil, err
			}
		}
	}
	return &Claim{Access: access, Listener: listener, dir: d, token: token}, WriteJSON(d.AccessFile(), &access)
}

// Check fails once the claim is lost. What was synced before a check that passes will be seen by any later owner.
func (c *Claim) Check() error {
	text, err := os.ReadFile(c.dir.epochFile(c.Access.Epoch))
	if err == nil && bytes.HasSuffix(text, c.token) {
		return nil
	}
	if _, last := c.dir.claimed(); last > c.Access.Epoch {
		return ErrSuperseded
	}
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		return ErrClaimMissing
	}
	return err
}

// Renew checks the claim and touches its file, which shows hosts that cannot dial the server that it is alive. It is
// not safe for concurrent use. If a purge has deleted the access file, the second renewal writes it again. The first
// does not, because a user may be deleting the whole directory.
func (c *Claim) Renew() error {
	if err := c.Check(); err != nil {
		return err
	}
	_, err := os.Stat(c.dir.AccessFile())
	missing := errors.Is(err, fs.ErrNotExist)
	err = os.Chtimes(c.dir.epochFile(c.Access.Epoch), time.Now(), time.Now())
	if err == nil && missing && c.accessMissing {
		err = WriteJSON(c.dir.AccessFile(), &c.Access)
	}
	c.accessMissing = missing
	return err
}

// ErrOrphaned says that the directory no longer leads to this cluster, so that no later server could take over its
// workers.
var ErrOrphaned = errors.New("the directory was deleted or moved")

// Restore writes a deleted claim again. Call it only after the claim has been missing for longer than a new server
// takes to write its access file. If a new server starts at the same moment, one of the two sees the other's claim and
// stops.
func (c *Claim) Restore() error {
	switch access, err := c.dir.Access(); {
	case errors.Is(err, fs.ErrNotExist) || (err == nil && access.Key != c.Access.Key):
		return ErrOrphaned
	case err != nil:
		return err
	case access.Epoch > c.Access.Epoch:
		return ErrSuperseded
	}
	if err := cmp.Or(disk.MakeDir(c.dir.epochs()), c.dir.writeClaim(c.Access.Epoch, c.token)); err != nil {
		return err
	}
	if _, last := c.dir.claimed(); last > c.Access.Epoch {
		return errors.Join(ErrSuperseded, os.Remove(c.dir.epochFile(c.Access.Epoch)))
	}
	return nil
}

func (d Dir) writeClaim(epoch uint32, token []byte) error {
	file, err := os.OpenFile(d.epochFile(epoch), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(append(bytes.Repeat([]byte{' '}, failureSize), token...))
	err = errors.Join(err, file.Close())
	if err != nil {
		_ = os.Remove(file.Name())
	}
	return err
}

// Release stops listening. It records the server's failure if there was one, and otherwise whether the whole cluster is
// down.
func (c *Claim) Release(failure error, down bool) {
	defer c.Listener.Close()
	if c.Check() != nil {
		return
	}
	if failure == nil {
		access := c.Access
		access.Stopped = down
		_ = WriteJSON(c.dir.AccessFile(), &access) // otherwise the next start finds out by dialling
	} else if file, err := os.OpenFile(c.dir.epochFile(c.Access.Epoch), os.O_WRONLY, 0); err == nil {
		message := failure.Error()
		_, _ = file.WriteString(message[:min(len(message), failureSize)])
		_ = file.Close()
	}
}

// LastFailure returns why the last server failed, or "" if it recorded no failure.
func (d Dir) LastFailure() string {
	_, last := d.claimed()
	text, _ := os.ReadFile(d.epochFile(last))
	return string(bytes.TrimSpace(text[:min(len(text), failureSize)]))
}
