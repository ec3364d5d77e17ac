package commit

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/format/batch"
)

// Write is one atomic change. It may be used again once Queue.Write has returned.
type Write struct {
	// Batch is stored as it is, but for its offsets, and must be well formed. It may be nil.
	Batch batch.Batch
	// Expect must all hold, or the write is ErrConflict.
	Expect []Expectation
	// Sync makes the batch durable before it is visible, whatever the flush settings.
	Sync bool

	// Expires says that a value of the batch has a deadline.
	Expires bool
	// ReadAt, unless it is zero, stands in for Expect: the batch loses the records of the keys that have been
	// written since the log ended there, and Kept counts the rest. See Deletions.
	ReadAt, Kept int64
	whole        batch.Batch
	// Last is the offset that the batch's last record got, now or when its producer first sent it.
	Last int64
	// A Sink may note these in Admit: when the write came, and the most bytes that it adds to a merged batch.
	Admitted time.Time
	Weight   int64

	err  error
	turn chan struct{} // It is signalled once: the write is decided, or it is to lead.
	lead bool
}

// Expectation is what a write needs a key to be.
type Expectation struct {
	Key    string
	Offset int64 // of its value, or -1 for none, or what UnwrittenSince returns

	// ByValue compares Value instead, as a cursor's record moves without changing. Nil is none.
	ByValue bool
	Value   []byte
	// Span, if it is set, is all that is expected.
	Span *Span `msgpack:",omitempty"`
}

// UnwrittenSince returns an Expectation's Offset that holds while the key has had no record at or
// after offset end. Expecting no value is weaker: that holds again after a put and a delete.
func UnwrittenSince(end int64) int64 { return math.MinInt64 + end }

// unwrittenSince is the inverse of UnwrittenSince.
func (e *Expectation) unwrittenSince() (end int64, ok bool) {
	return e.Offset - math.MinInt64, e.Offset <= math.MinInt64/2
}

// ErrStale is a Sink's answer when the state that a group was checked against was not the latest.
// Nothing was written, and the state has caught up, so the group is checked again.
var ErrStale = errors.New("the table changed while the write was being checked")

// Sink is where a queue sends its groups: the table's own log, or a Kafka partition.
type Sink interface {
	// Admit runs in a writer's own goroutine before it queues, and may refuse the write. The other
	// methods serve many writers, so no one's context counts there.
	Admit(ctx context.Context, w *Write) error
	// Fit returns how many of the writes, from the first and at least one, go into one Append.
	Fit(group []*Write) int
	// Prepare runs before those writes are checked.
	Prepare() error
	// Append writes the batches of accepted in order, sets their Last, and returns how many are
	// durable and published. group also has the writes that were refused, whose verdicts stand only
	// if Append succeeds, so it is called even if accepted is empty.
	Append(accepted, group []*Write) (int, error)
}

// Conflict is an Expectation of a key that does not hold. Its offsets are -1 for no value.
type Conflict struct {
	Key       string
	Want, Got int64
	message   string
}

func (c *Conflict) Error() string { return errs.ErrConflict.Error() + ": " + c.message }

// Unwrap returns ErrConflict.
func (c *Conflict) Unwrap() error { return errs.ErrConflict }
