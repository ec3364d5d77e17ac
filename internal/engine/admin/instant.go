package admin

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/engine/backup"
	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/storage/shipment"
)

// This file has both sides of what an archiver asks.

// Instant is a backup.Instant in the application.
type Instant struct {
	client *Client
	time   time.Time
}

// TakeInstant has the application pin its tables. Closing the instant closes the client.
func (c *Client) TakeInstant(ctx context.Context) (*Instant, error) {
	r, err := c.call(ctx, &request{Op: opInstant}, download{})
	if err != nil {
		return nil, err
	}
	return &Instant{c, r.Time}, nil
}

// Time is that of backup.Instant.
func (in *Instant) Time() time.Time { return in.time }

// WriteChanges is that of backup.Instant.
func (in *Instant) WriteChanges(ctx context.Context, since shipment.Marks, last bool, w io.Writer) (shipment.Summary, error) {
	r, err := in.client.call(ctx, &request{Op: opChanges, Since: since.List(), Last: last}, download{to: w})
	if err != nil {
		return shipment.Summary{}, err
	}
	return r.Changes, nil
}

// Close lets go of the tables.
func (in *Instant) Close() { _ = in.client.Close() }

// NoteArchive gives the application an archiver's status, for its metrics and its log.
func (c *Client) NoteArchive(ctx context.Context, status manager.ArchiveStatus) error {
	_, err := c.call(ctx, &request{Op: opArchive, Archive: &status}, download{})
	return err
}

func (s *session) takeInstant(ctx context.Context) (_ time.Time, err error) {
	s.releaseInstant()
	s.instant, err = backup.TakeInstant(ctx, s.store)
	if err != nil {
		return time.Time{}, err
	}
	return s.instant.Time(), nil
}

func (s *session) releaseInstant() {
	if s.instant != nil {
		s.instant.Close()
		s.instant = nil
	}
}

func (s *session) writeChanges(ctx context.Context, req *request) (shipment.Summary, error) {
	if s.instant == nil {
		return shipment.Summary{}, fmt.Errorf("%w: the command asked for changes before it took an instant", errs.ErrInvalid)
	}
	return s.instant.WriteChanges(ctx, shipment.NewMarks(req.Since), req.Last, s.link)
}

func (s *session) noteArchive(status *manager.ArchiveStatus) {
	if status == nil {
		return
	}
	// These are kept, so they have a limit.
	status.URL, status.Failure = fmt.Sprintf("%.1000s", status.URL), fmt.Sprintf("%.1000s", status.Failure)
	old := s.store.NoteArchive(*status)
	if status.Failure != "" && old.Failure == "" {
		s.store.Options().Logger.Error("the archiver is failing", "archive", status.URL, "error", status.Failure)
	}
}
