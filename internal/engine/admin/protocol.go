// Package admin lets the command line work on a store through the process that writes it, over a Unix
// socket in the store's directory.
//
// The server greets each connection, and then answers one request at a time. Both sides send frames:
// a request may be followed by a batch, and its reply may come after data and progress. No request
// names a path.
package admin

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/engine/backup"
	"github.com/foldlog/foldlog/internal/engine/commit"
	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/format/envelope"
	"github.com/foldlog/foldlog/internal/format/frame"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/shipment"
)

// version rises when a peer of the last one would misunderstand a message.
const version = 1

const (
	greetingFrame frame.Kind = 'G'
	requestFrame  frame.Kind = 'Q'
	batchFrame    frame.Kind = 'B'
	dataFrame     frame.Kind = 'D'
	progressFrame frame.Kind = 'P'
	replyFrame    frame.Kind = 'R'

	messageKind = "FLAD"
	// maxDataBytes bounds a frame of data.
	maxDataBytes = 256 << 10
)

type greeting struct {
	Version int `msgpack:"version"`
}

type operation string

const (
	opEnsure    operation = "ensure"
	opDrop      operation = "drop"
	opWrite     operation = "write"
	opConfigure operation = "configure"
	opTrim      operation = "trim"
	opCompact   operation = "compact"
	opBackup    operation = "backup"
	// An instant stays pinned from opInstant until the connection ends, and opChanges reads from it.
	opInstant operation = "instant"
	opChanges operation = "changes"
	opArchive operation = "archive-status"
)

// A request has the fields that its operation needs.
type request struct {
	Op  operation    `msgpack:"op"`
	Key manifest.Key `msgpack:"key"`
	// TableID keeps a change from a table that was dropped and made anew since the client looked.
	TableID  uint64               `msgpack:"table_id,omitempty"`
	Settings settings.Settings    `msgpack:"settings,omitempty"`
	Offset   int64                `msgpack:"offset,omitempty"`
	Expect   []commit.Expectation `msgpack:"expect,omitempty"`
	Sync     bool                 `msgpack:"sync,omitempty"`
	ReadAt   int64                `msgpack:"read_at,omitempty"`

	Since   []shipment.Mark        `msgpack:"since,omitempty"`
	Last    bool                   `msgpack:"last,omitempty"`
	Archive *manager.ArchiveStatus `msgpack:"archive,omitempty"`

	batch []byte // It follows a write in a frame of its own, since it may be larger than a message.
}

type progress struct {
	Done  int64 `msgpack:"done"`
	Total int64 `msgpack:"total"`
}

type reply struct {
	Failure *failure         `msgpack:"failure,omitempty"`
	Offset  int64            `msgpack:"offset,omitempty"`
	Kept    int64            `msgpack:"kept,omitempty"`
	Backup  backup.Result    `msgpack:"backup,omitempty"`
	Time    time.Time        `msgpack:"time,omitempty"`
	Changes shipment.Summary `msgpack:"changes,omitempty"`
}

// sentinels are the errors that a caller may test for. They cross the socket by their texts.
var sentinels = []error{
	errs.ErrNotFound, errs.ErrConflict, errs.ErrGap, errs.ErrInvalid, errs.ErrTooLarge, errs.ErrLocked, errs.ErrReadOnly,
	errs.ErrClosed, errs.ErrCorrupt, errs.ErrNoSpace, errs.ErrOutcomeUnknown, errors.ErrUnsupported,
}

// A failure is an error of the other process.
type failure struct {
	Text  string   `msgpack:"text"`
	Kinds []string `msgpack:"kinds"`
}

func newFailure(err error) *failure {
	if err == nil {
		return nil
	}
	f := &failure{Text: err.Error()}
	for _, sentinel := range sentinels {
		if errors.Is(err, sentinel) {
			f.Kinds = append(f.Kinds, sentinel.Error())
		}
	}
	return f
}

func (f *failure) Error() string { return f.Text }

func (f *failure) Unwrap() (kinds []error) {
	for _, sentinel := range sentinels {
		for _, kind := range f.Kinds {
			if kind == sentinel.Error() {
				kinds = append(kinds, sentinel)
			}
		}
	}
	return kinds
}

// A link is one end of a connection.
type link struct {
	in  *frame.Reader
	out *bufio.Writer
}

func newLink(r io.Reader, w io.Writer) *link {
	return &link{in: frame.NewReader(bufio.NewReader(r)), out: bufio.NewWriter(w)}
}

// send buffers a message. The caller flushes.
func send[T any](l *link, kind frame.Kind, message *T) error {
	data, err := envelope.Marshal(messageKind, message)
	if err != nil {
		return err
	}
	return frame.Write(l.out, kind, data)
}

func receive[T any](l *link, kind frame.Kind, message *T) error {
	data, err := l.expect(kind, envelope.MaxBytes)
	if err != nil {
		return err
	}
	return envelope.Unmarshal(messageKind, data, message)
}

func (l *link) expect(want frame.Kind, limit int) ([]byte, error) {
	kind, data, err := l.in.Next(limit)
	if err == nil && kind != want {
		return nil, errUnexpected(kind)
	}
	return data, err
}

func errUnexpected(kind frame.Kind) error {
	return fmt.Errorf("the other end of the admin socket sent a frame of kind %q out of turn", kind)
}

// Write implements io.Writer, by frames of data.
func (l *link) Write(p []byte) (int, error) {
	for sent := 0; sent < len(p); sent += maxDataBytes {
		if err := frame.Write(l.out, dataFrame, p[sent:min(sent+maxDataBytes, len(p))]); err != nil {
			return sent, err
		}
	}
	return len(p), nil
}
