package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"path/filepath"
	"sync"
	"time"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/engine/backup"
	"github.com/foldlog/foldlog/internal/engine/commit"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/format/envelope"
	"github.com/foldlog/foldlog/internal/format/frame"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/format/settings"
)

// greetingLimit is how long a client waits for an application that has a socket and may be frozen.
const greetingLimit = 5 * time.Second

// ErrNoSocket is a store whose admin socket no process serves.
var ErrNoSocket = errors.New("nothing serves its admin socket")

// Client is a connection to the process that writes a store. It implements manager.Owner.
type Client struct {
	conn net.Conn
	mu   sync.Mutex // It is held from a request to its reply.
	link *link
}

// Dial connects to the socket of the store in dir.
func Dial(ctx context.Context, dir string) (*Client, error) {
	path := filepath.Join(dir, SocketFile)
	conn, err := connect(ctx, dir)
	switch {
	case ctx.Err() != nil && err != nil:
		return nil, ctx.Err()
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("only the store's owner may use %s; run the command as that user: %w", path, fs.ErrPermission)
	case err != nil:
		return nil, ErrNoSocket
	}
	c := &Client{conn: conn, link: newLink(conn, conn)}
	if err := c.awaitGreeting(ctx, path); err != nil {
		_ = conn.Close() // Nothing was sent.
		return nil, err
	}
	return c, nil
}

func (c *Client) awaitGreeting(ctx context.Context, path string) error {
	limited, cancel := context.WithTimeout(ctx, greetingLimit)
	defer cancel()
	stop := context.AfterFunc(limited, func() { _ = c.Close() })
	var g greeting
	err := receive(c.link, greetingFrame, &g)
	inTime := stop()
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case !inTime:
		return fmt.Errorf("the application has not answered on %s in %v; see whether it is frozen, or serves %d commands already",
			path, greetingLimit, maxSessions)
	case err != nil:
		return ErrNoSocket // The application is just ending.
	case g.Version != version:
		return fmt.Errorf("%w: the application speaks version %d on %s, and this command %d; use the foldlog that it was built with",
			errors.ErrUnsupported, g.Version, path, version)
	}
	return nil
}

// Close ends the connection, which cancels whatever the application is doing for it.
func (c *Client) Close() error { return c.conn.Close() }

// A download is where the data and the progress before a reply go.
type download struct {
	to       io.Writer
	progress backup.Progress
}

// A lostAnswer is a connection that broke after a whole request was sent.
type lostAnswer struct{ cause error }

func (l lostAnswer) Error() string {
	return fmt.Sprintf("the application went away before it answered (%v)", l.cause)
}

// call sends a request and returns its reply. If ctx ends first, that costs the connection.
func (c *Client) call(ctx context.Context, req *request, d download) (*reply, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	stop := context.AfterFunc(ctx, func() { _ = c.Close() })
	defer stop()
	r, err := c.exchangeLocked(req, d)
	if err != nil {
		_ = c.Close() // What is left in the stream belongs to this request.
		return nil, cmp.Or(ctx.Err(), err)
	}
	if r.Failure != nil {
		return nil, r.Failure
	}
	return r, nil
}

func (c *Client) exchangeLocked(req *request, d download) (*reply, error) {
	err := send(c.link, requestFrame, req)
	if err == nil && req.Op == opWrite {
		err = frame.Write(c.link.out, batchFrame, req.batch)
	}
	if err := cmp.Or(err, c.link.out.Flush()); err != nil {
		return nil, fmt.Errorf("%w: the application went away before it had the request, so that changed nothing; run the command again (%v)",
			errs.ErrClosed, err.Error())
	}
	for {
		kind, data, err := c.link.in.Next(envelope.MaxBytes)
		switch {
		case err != nil:
		case kind == dataFrame && d.to != nil:
			if _, err := d.to.Write(data); err != nil {
				return nil, err
			}
		case kind == progressFrame:
			var p progress
			err = envelope.Unmarshal(messageKind, data, &p)
			if err == nil && d.progress != nil {
				d.progress(p.Done, p.Total)
			}
		case kind == replyFrame:
			r := new(reply)
			err = envelope.Unmarshal(messageKind, data, r)
			if err == nil {
				return r, nil
			}
		default:
			err = errUnexpected(kind)
		}
		if err != nil {
			return nil, lostAnswer{err}
		}
	}
}

// change is call for a request that alters the store. As in the store itself, ctx is heeded only until
// that begins, so that the caller learns the outcome if it can be known.
func (c *Client) change(ctx context.Context, req *request) (*reply, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	r, err := c.call(context.WithoutCancel(ctx), req, download{})
	if lost, ok := errors.AsType[lostAnswer](err); ok {
		return nil, fmt.Errorf("%w: %w, so table %s may or may not have the change; look before you try again",
			errs.ErrOutcomeUnknown, lost, req.Key.Name)
	}
	return r, err
}

// Ensure implements manager.Owner.
func (c *Client) Ensure(key manifest.Key, s settings.Settings) error {
	_, err := c.change(context.Background(), &request{Op: opEnsure, Key: key, Settings: s})
	return err
}

// Drop implements manager.Owner.
func (c *Client) Drop(name string) error {
	_, err := c.change(context.Background(), &request{Op: opDrop, Key: manifest.Key{Name: name}})
	return err
}

// Backup is backup.WriteTar in the application.
func (c *Client) Backup(ctx context.Context, w io.Writer, progress backup.Progress) (backup.Result, error) {
	r, err := c.call(ctx, &request{Op: opBackup}, download{w, progress})
	if err != nil {
		return backup.Result{}, err
	}
	return r.Backup, nil
}

// Table implements manager.Owner.
func (c *Client) Table(entry manifest.Entry) table.Owner { return remoteTable{c, entry} }

type remoteTable struct {
	client *Client
	entry  manifest.Entry
}

func (t remoteTable) address(req request) *request {
	req.Key, req.TableID = t.entry.Key, t.entry.ID
	return &req
}

func (t remoteTable) Write(ctx context.Context, w *commit.Write) error {
	r, err := t.client.change(ctx, t.address(request{Op: opWrite, Expect: w.Expect, Sync: w.Sync, ReadAt: w.ReadAt, batch: w.Batch}))
	if err == nil {
		w.Last, w.Kept = r.Offset, r.Kept
	}
	return err
}

func (t remoteTable) Configure(s settings.Settings) error {
	_, err := t.client.change(context.Background(), t.address(request{Op: opConfigure, Settings: s}))
	return err
}

func (t remoteTable) TrimBefore(ctx context.Context, offset int64) error {
	_, err := t.client.change(ctx, t.address(request{Op: opTrim, Offset: offset}))
	return err
}

func (t remoteTable) Compact(ctx context.Context) error {
	_, err := t.client.call(ctx, t.address(request{Op: opCompact}), download{})
	return err
}
