package admin

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"sync"

	"github.com/foldlog/foldlog/internal/base/errs"
)

const (
	// SocketFile is the socket's name in the store's directory.
	SocketFile = "foldlog.sock"
	// stagingDir is where the socket is made.
	stagingDir = SocketFile + ".tmp"
	// maxSocketPath is the longest address that every system takes.
	maxSocketPath = 103
)

// binding makes looking for a live socket and replacing a dead one a single step. Other processes
// are kept out by the store's lock.
var binding sync.Mutex

// A socket listens in a store's directory.
type socket struct {
	*net.UnixListener
	path string
	file fs.FileInfo
}

// listen makes the socket of the store in dir, which this process must have locked.
func listen(ctx context.Context, dir string) (*socket, error) {
	binding.Lock()
	defer binding.Unlock()
	if conn, err := connect(context.WithoutCancel(ctx), dir); err == nil {
		_ = conn.Close() // It was only a look.
		return nil, fmt.Errorf("%w: the admin socket of the store in %s is being served already; call admin.Serve once", errs.ErrLocked, dir)
	}
	if runtime.GOOS == "windows" {
		return listenInPlace(dir)
	}
	return listenPrivately(dir)
}

// listenInPlace is for Windows, where a socket inherits its directory's permissions, and where nothing
// promises that it can be moved while it listens.
func listenInPlace(dir string) (*socket, error) {
	s := &socket{path: filepath.Join(dir, SocketFile)}
	_ = os.Remove(s.path) // A kill may have left it. If it stays, bind says so.
	err := s.bind(dir)
	if err != nil {
		return nil, err
	}
	s.file, err = os.Lstat(s.path)
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// listenPrivately is for Unix. A new socket has the permissions that the umask leaves, and a library must not
// change that. So it is made in a private directory, closed to others, and only then moved into place. The move
// also replaces a socket that a kill has left.
func listenPrivately(dir string) (*socket, error) {
	staging := filepath.Join(dir, stagingDir)
	if err := os.RemoveAll(staging); err != nil {
		return nil, err
	}
	if err := os.Mkdir(staging, 0o700); err != nil {
		return nil, err
	}
	defer os.RemoveAll(staging)
	s := &socket{path: filepath.Join(dir, SocketFile)}
	if err := s.bind(staging); err != nil {
		return nil, err
	}
	if err := s.publish(filepath.Join(staging, SocketFile), dir); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *socket) bind(dir string) error {
	return withShortPath(dir, func(address string) (err error) {
		s.UnixListener, err = net.ListenUnix("unix", &net.UnixAddr{Name: address, Net: "unix"})
		if err == nil {
			s.SetUnlinkOnClose(false)
		}
		return err
	})
}

func (s *socket) publish(staged, dir string) (err error) {
	if err := errors.Join(os.Chmod(staged, 0o600), giveToOwner(staged, dir)); err != nil {
		return err
	}
	if err := os.Rename(staged, s.path); err != nil {
		return err
	}
	s.file, err = os.Lstat(s.path)
	return err
}

// shut removes the socket's file, unless the store's next writer has replaced it, and stops listening.
func (s *socket) shut() {
	binding.Lock()
	defer binding.Unlock()
	if now, err := os.Lstat(s.path); err == nil && os.SameFile(now, s.file) {
		_ = os.Remove(s.path) // One that stays does no harm.
	}
	_ = s.Close() // Nothing is lost with it.
}

func connect(ctx context.Context, dir string) (conn net.Conn, err error) {
	if _, err := os.Lstat(filepath.Join(dir, SocketFile)); err != nil {
		return nil, err
	}
	err = withShortPath(dir, func(address string) error {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", address)
		return err
	})
	return conn, err
}

// withShortPath calls use with an address of the socket in dir. An address has room for about a hundred
// bytes, so a longer path is reached through a descriptor on Linux, and otherwise through a link.
func withShortPath(dir string, use func(address string) error) error {
	dir, err := filepath.Abs(dir) // A relative one could begin with @, which names no file on Linux.
	if err != nil {
		return err
	}
	if path := filepath.Join(dir, SocketFile); len(path) <= maxSocketPath {
		return use(path)
	}
	if runtime.GOOS == "linux" {
		f, err := os.Open(dir)
		if err != nil {
			return err
		}
		defer f.Close()
		short := fmt.Sprintf("/proc/self/fd/%d", f.Fd())
		if _, err := os.Stat(short); err == nil {
			return use(filepath.Join(short, SocketFile))
		}
	}
	return throughLink(dir, use)
}

func throughLink(dir string, use func(address string) error) error {
	temp, err := os.MkdirTemp("", "foldlog")
	if err != nil {
		return err
	}
	defer os.Remove(temp)
	short := filepath.Join(temp, "d")
	if err := os.Symlink(dir, short); err != nil {
		return fmt.Errorf("the path of %s is too long for a socket, and no link to it can be made; use a shorter one: %w", dir, err)
	}
	defer os.Remove(short)
	return use(filepath.Join(short, SocketFile))
}
