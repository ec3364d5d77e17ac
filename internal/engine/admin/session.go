package admin

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/engine/backup"
	"github.com/foldlog/foldlog/internal/engine/commit"
	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/format/frame"
)

const (
	// stallLimit is how long a command that has stopped reading may keep the store's segments pinned.
	stallLimit = 5 * time.Minute
	// lastAnswerLimit is how long a server that is stopping tries to deliver an answer.
	lastAnswerLimit = time.Second
)

// A session is the server's side of one connection.
type session struct {
	store   *manager.Manager
	link    *link
	instant *backup.Instant // It is nil until the command asks for one.
}

// serveSession reads in a goroutine of its own, so that a command's death cancels the work that it
// asked for. A request that arrives in part is never begun.
func serveSession(ctx context.Context, m *manager.Manager, conn net.Conn) {
	ctx, cancel := context.WithCancel(ctx)
	out := &stallGuard{conn: conn}
	s := &session{store: m, link: newLink(conn, out)}
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer conn.Close()
	defer cancel()
	helpers.Go(func() {
		<-ctx.Done()
		out.hurry()
	})
	requests := make(chan *request)
	helpers.Go(func() {
		defer cancel()
		s.readRequests(ctx, requests)
	})
	defer s.releaseInstant()
	err := cmp.Or(send(s.link, greetingFrame, &greeting{Version: version}), s.link.out.Flush())
	for err == nil {
		var stalled <-chan time.Time
		if s.instant != nil {
			stalled = time.After(stallLimit)
		}
		select {
		case req := <-requests:
			err = s.answer(ctx, req)
		case <-stalled:
			return
		case <-ctx.Done():
			return
		}
	}
}

func (s *session) readRequests(ctx context.Context, requests chan<- *request) {
	for {
		req := new(request)
		err := receive(s.link, requestFrame, req)
		if err == nil && req.Op == opWrite {
			req.batch, err = s.link.expect(batchFrame, frame.MaxBytes)
			req.batch = bytes.Clone(req.batch) // The reader's buffer is used again at once.
		}
		if err != nil {
			return
		}
		select {
		case requests <- req:
		case <-ctx.Done():
			return
		}
	}
}

// answer returns an error only if the connection is of no more use.
func (s *session) answer(ctx context.Context, req *request) error {
	var r reply
	err := s.perform(ctx, req, &r)
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		err = fmt.Errorf("%w: the application stopped serving its admin socket; run the command again", errs.ErrClosed)
	}
	r.Failure = newFailure(err)
	return cmp.Or(send(s.link, replyFrame, &r), s.link.out.Flush())
}

func (s *session) perform(ctx context.Context, req *request, r *reply) (err error) {
	switch req.Op {
	case opEnsure:
		_, err = s.store.Ensure(req.Key, req.Settings)
	case opDrop:
		err = s.store.Drop(req.Key.Name)
	case opBackup:
		r.Backup, err = backup.WriteTar(ctx, s.store, s.link, s.progress())
	case opInstant:
		r.Time, err = s.takeInstant(ctx)
	case opChanges:
		r.Changes, err = s.writeChanges(ctx, req)
	case opArchive:
		s.noteArchive(req.Archive)
	case opWrite:
		err = s.withTable(req, func(t *table.Table) error { return write(ctx, t, req, r) })
	case opConfigure:
		err = s.withTable(req, func(t *table.Table) error { return t.Configure(req.Settings) })
	case opTrim:
		err = s.withTable(req, func(t *table.Table) error { return t.TrimBefore(ctx, req.Offset) })
	case opCompact:
		err = s.withTable(req, func(t *table.Table) error { return t.Compact(ctx) })
	default:
		err = fmt.Errorf("%w: the application's foldlog does not know the request %.40q; upgrade it", errors.ErrUnsupported, req.Op)
	}
	return err
}

func (s *session) withTable(req *request, use func(*table.Table) error) error {
	t, err := s.store.Existing(req.Key)
	if err != nil {
		return err
	}
	if t.States().Last().Set.Meta.ID != req.TableID {
		return fmt.Errorf("%w: table %s was dropped and made anew while the command ran; run it again", errs.ErrClosed, req.Key.Name)
	}
	return use(t)
}

// progress tells the client of each further megabyte.
func (s *session) progress() backup.Progress {
	const step = 1 << 20
	told := int64(0)
	return func(done, total int64) {
		if done-told >= step || done == total {
			told = done
			_ = send(s.link, progressFrame, &progress{done, total}) // The next write meets the error again.
		}
	}
}

func write(ctx context.Context, t *table.Table, req *request, r *reply) error {
	w := &commit.Write{Expect: req.Expect, Sync: req.Sync}
	if len(req.batch) > 0 {
		if err := checkBatch(req.batch); err != nil {
			return fmt.Errorf("%w: the command sent a bad batch: %w", errs.ErrInvalid, err)
		}
		w.Batch, w.ReadAt = req.batch, req.ReadAt
		w.Expires = w.Batch.HasDeadline()
	}
	err := t.Write(ctx, w)
	r.Offset, r.Kept = w.Last, w.Kept
	return err
}

// checkBatch refuses what the store's own API would never build. The engine trusts its batches, and a
// malformed one would stay in the log.
func checkBatch(data []byte) error {
	b, err := batch.Parse(data)
	if err != nil {
		return err
	}
	_, stamped := b.DeleteHorizon()
	plain := !stamped && !b.Control() && !b.Transactional() && b.Producer() == batch.NoProducer
	if !plain || len(b) != len(data) || int64(b.Count()) != b.NextOffset()-b.BaseOffset() {
		return batch.ErrMalformed
	}
	var records batch.Records
	for records.Reset(b); records.Next(); {
		if len(records.Key) == 0 || len(records.Key) > batch.MaxKeyBytes {
			return batch.ErrMalformed
		}
	}
	return records.Err()
}

// A stallGuard writes to a connection, and gives up on a reader that takes nothing.
type stallGuard struct {
	conn net.Conn

	mu      sync.Mutex
	hurried bool
}

func (g *stallGuard) Write(p []byte) (int, error) {
	g.mu.Lock()
	limit := stallLimit
	if g.hurried {
		limit = lastAnswerLimit
	}
	_ = g.conn.SetWriteDeadline(time.Now().Add(limit)) // It fails only where the write does too.
	g.mu.Unlock()
	return g.conn.Write(p)
}

// hurry shortens the wait of the write that is under way, and of all later ones.
func (g *stallGuard) hurry() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.hurried = true
	_ = g.conn.SetWriteDeadline(time.Now().Add(lastAnswerLimit)) // The connection may be closed already.
}
