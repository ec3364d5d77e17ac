package admin

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/engine/commit"
	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/format/frame"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/test/testutil"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var key = manifest.Key{Name: "t"}

// A rig is a store with one table, whose socket is served.
type rig struct {
	store  *manager.Manager
	entry  manifest.Entry
	served chan struct{} // It is closed when Serve returns.
	stop   context.CancelFunc
}

func newRig(t *testing.T, dir string) *rig {
	testutil.NeedUnixSockets(t)
	m, err := manager.Open(dir, manager.Options{})
	require.NoError(t, err)
	_, err = m.Ensure(key, settings.Settings{})
	require.NoError(t, err)
	entries, err := m.Entries()
	require.NoError(t, err)
	server, err := Listen(t.Context(), m)
	require.NoError(t, err)
	ctx, stop := context.WithCancel(t.Context())
	r := &rig{store: m, entry: entries[0], served: make(chan struct{}), stop: stop}
	go func() {
		defer close(r.served)
		server.Serve(ctx)
	}()
	t.Cleanup(func() {
		assert.NoError(t, m.Close())
		<-r.served
	})
	return r
}

func (r *rig) dial(t *testing.T) *Client {
	c, err := Dial(t.Context(), r.store.Dir())
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func (r *rig) end(t *testing.T) int64 {
	table, err := r.store.Existing(key)
	require.NoError(t, err)
	return table.States().Last().End
}

func oneRecord(t *testing.T, value []byte) *commit.Write {
	b, err := batch.Of(&batch.Record{Key: []byte("k"), Value: value})
	require.NoError(t, err)
	return &commit.Write{Batch: b}
}

func TestOnlyTheOwnerMayUseTheSocketAndItGoesWithTheStore(t *testing.T) {
	dir := t.TempDir()
	r := newRig(t, dir)
	info, err := os.Lstat(filepath.Join(dir, SocketFile))
	require.NoError(t, err)
	if runtime.GOOS != "windows" {
		require.Equal(t, os.ModeSocket|0o600, info.Mode())
	}
	require.NoDirExists(t, filepath.Join(dir, stagingDir))
	_, err = Listen(t.Context(), r.store)
	require.ErrorIs(t, err, errs.ErrLocked)

	idle := r.dial(t)
	require.NoError(t, r.store.Close())
	<-r.served
	require.NoFileExists(t, filepath.Join(dir, SocketFile))
	_, err = Dial(t.Context(), dir)
	require.ErrorIs(t, err, ErrNoSocket)
	err = idle.Table(r.entry).Write(t.Context(), oneRecord(t, nil))
	require.ErrorIs(t, err, errs.ErrClosed)
	require.NotErrorIs(t, err, errs.ErrOutcomeUnknown)
	_, err = Listen(t.Context(), r.store)
	require.ErrorIs(t, err, errs.ErrClosed)
}

func TestASocketMadeInPlaceReplacesADeadOne(t *testing.T) {
	testutil.NeedUnixSockets(t)
	dir := t.TempDir()
	dead, err := listenInPlace(dir)
	require.NoError(t, err)
	require.NoError(t, dead.Close())
	live, err := listenInPlace(dir)
	require.NoError(t, err)
	conn, err := connect(t.Context(), dir)
	require.NoError(t, err)
	require.NoError(t, conn.Close())
	live.shut()
	require.NoFileExists(t, filepath.Join(dir, SocketFile))
}

func TestAReadOnlyStoreHasNoSocket(t *testing.T) {
	r := newRig(t, t.TempDir())
	m, err := manager.Open(r.store.Dir(), manager.Options{StoreOptions: manager.StoreOptions{ReadOnly: true}})
	require.NoError(t, err)
	defer m.Close()
	_, err = Listen(t.Context(), m)
	require.ErrorIs(t, err, errs.ErrReadOnly)
}

func TestALongPathIsReachedThroughALinkWhereThereIsNoProc(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("making a link needs a privilege")
	}
	r := newRig(t, filepath.Join(t.TempDir(), strings.Repeat("long", 60)))
	var used string
	require.NoError(t, throughLink(r.store.Dir(), func(address string) error {
		used = address
		conn, err := net.Dial("unix", address)
		if err != nil {
			return err
		}
		return conn.Close()
	}))
	require.NoDirExists(t, filepath.Dir(filepath.Dir(used)))
}

func TestARequestThatArrivesInPartChangesNothing(t *testing.T) {
	r := newRig(t, t.TempDir())
	var whole bytes.Buffer
	l := newLink(nil, &whole)
	require.NoError(t, send(l, requestFrame, &request{Op: opWrite, Key: key, TableID: r.entry.ID}))
	require.NoError(t, errors.Join(frame.Write(l.out, batchFrame, oneRecord(t, nil).Batch), l.out.Flush()))
	for size := range whole.Len() {
		conn := r.dial(t).conn.(*net.UnixConn)
		_, err := conn.Write(whole.Bytes()[:size])
		require.NoError(t, errors.Join(err, conn.CloseWrite()))
		answer, err := io.ReadAll(conn)
		require.NoError(t, errors.Join(err, conn.Close()))
		require.Empty(t, answer)
	}
	require.Zero(t, r.end(t))

	c := r.dial(t)
	_, err := c.conn.Write(whole.Bytes())
	require.NoError(t, errors.Join(err, receive(c.link, replyFrame, new(reply))))
	require.EqualValues(t, 1, r.end(t))
}

func TestBadRequestsAreRefusedAndTheConnectionGoesOn(t *testing.T) {
	r := newRig(t, t.TempDir())
	c := r.dial(t)
	_, err := c.call(t.Context(), &request{Op: "later"}, download{})
	require.ErrorIs(t, err, errors.ErrUnsupported)
	require.ErrorIs(t, c.Ensure(manifest.Key{Name: "a/b"}, settings.Settings{}), errs.ErrInvalid)
	require.ErrorIs(t, c.Ensure(manifest.Key{Name: "u"}, settings.Settings{SegmentBytes: 1}), errs.ErrInvalid)

	table := c.Table(r.entry)
	damaged, doubled, miscounted := oneRecord(t, nil), oneRecord(t, nil), oneRecord(t, nil)
	damaged.Batch[batch.HeaderSize]++
	doubled.Batch = append(doubled.Batch, doubled.Batch...)
	miscounted.Batch[batch.HeaderSize] += 2
	miscounted.Batch.SetMaxTime(0) // This renews the checksum.
	for _, w := range []*commit.Write{damaged, doubled, miscounted} {
		require.ErrorIs(t, table.Write(t.Context(), w), errs.ErrInvalid)
	}
	require.NoError(t, table.Write(t.Context(), oneRecord(t, nil)))

	require.NoError(t, errors.Join(c.Drop(key.Name), c.Ensure(key, settings.Settings{})))
	require.ErrorContains(t, table.Write(t.Context(), oneRecord(t, nil)), "made anew")
	require.Zero(t, r.end(t))
}

// impostor serves one connection in dir with the given greeting, takes one request, and hangs up.
func impostor(t *testing.T, dir string, g greeting) {
	s, err := listen(t.Context(), dir)
	require.NoError(t, err)
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer s.shut()
		conn, err := s.Accept()
		if !assert.NoError(t, err) {
			return
		}
		defer conn.Close()
		l := newLink(conn, conn)
		assert.NoError(t, errors.Join(send(l, greetingFrame, &g), l.out.Flush()))
		_ = receive(l, requestFrame, new(request)) // A client may refuse the greeting.
	}()
	t.Cleanup(func() { <-done })
}

func closedStore(t *testing.T) string {
	m, err := manager.Open(t.TempDir(), manager.Options{})
	require.NoError(t, err)
	require.NoError(t, m.Close())
	return m.Dir()
}

func TestAChangeWhoseAnswerIsLostHasAnUnknownOutcome(t *testing.T) {
	entry := manifest.Entry{Key: key}
	for _, change := range []func(*Client) error{
		func(c *Client) error { return c.Table(entry).Write(t.Context(), oneRecord(t, nil)) },
		func(c *Client) error { return c.Table(entry).Configure(settings.Settings{}) },
		func(c *Client) error { return c.Table(entry).TrimBefore(t.Context(), 1) },
		func(c *Client) error { return c.Drop(key.Name) },
	} {
		dir := closedStore(t)
		impostor(t, dir, greeting{Version: version})
		c, err := Dial(t.Context(), dir)
		require.NoError(t, err)
		require.ErrorIs(t, change(c), errs.ErrOutcomeUnknown)
	}
}

func TestAnotherVersionIsRefused(t *testing.T) {
	dir := closedStore(t)
	impostor(t, dir, greeting{Version: version + 1})
	_, err := Dial(t.Context(), dir)
	require.ErrorIs(t, err, errors.ErrUnsupported)
}

// stalled takes one write, and then none until it is released.
type stalled struct{ began, released chan struct{} }

func (s stalled) Write([]byte) (int, error) {
	close(s.began)
	<-s.released
	return 0, io.ErrClosedPipe
}

func TestACommandThatStopsReadingDoesNotKeepTheServer(t *testing.T) {
	r := newRig(t, t.TempDir())
	c := r.dial(t)
	require.NoError(t, c.Table(r.entry).Write(t.Context(), oneRecord(t, make([]byte, 8<<20))))
	out, failed := stalled{make(chan struct{}), make(chan struct{})}, make(chan error)
	go func() {
		_, err := c.Backup(t.Context(), out, nil)
		failed <- err
	}()
	<-out.began
	require.NoError(t, r.dial(t).Table(r.entry).Write(t.Context(), oneRecord(t, nil)))
	r.stop()
	<-r.served
	close(out.released)
	require.ErrorIs(t, <-failed, io.ErrClosedPipe)
}
