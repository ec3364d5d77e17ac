package archive

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/foldlog/foldlog/internal/storage/shipment"
	"github.com/foldlog/foldlog/internal/storage/standby"
)

const (
	// A header lists every table's mark once the shipments since the last list have listRatio times its
	// size, or are maxUnlisted many. That keeps lists a small share of the bytes, and resuming quick.
	listRatio   = 32
	maxUnlisted = 1024
	markBytes   = 64
)

// A tip is the end of an archive, as its writer knows it.
type tip struct {
	head    head
	version string // of the head in the bucket
	stale   bool   // The head in the bucket is behind this one.

	last     header // of the newest shipment, without its marks
	marks    shipment.Marks
	unlisted int64 // bytes of the shipments since the marks were listed
}

// found makes an empty archive for a store.
func (a *Archive) found(ctx context.Context, store uint64) (*tip, error) {
	t := &tip{head: head{Archive: a.env.NewID(), Founder: store}, marks: shipment.Marks{}}
	t.last = header{Archive: t.head.Archive, Store: store}
	var err error
	t.version, err = a.writeHead(ctx, &t.head, "")
	return t, err
}

// checkConditions proves, on an archive that has no shipment yet, that the bucket heeds the conditions
// of a Put. Some that speak S3 ignore them, and would let two stores write over each other.
func (a *Archive) checkConditions(ctx context.Context, t *tip) error {
	for _, wrong := range []string{"", "0123456789abcdef0123456789abcdef"} {
		_, err := a.writeHead(ctx, &t.head, wrong)
		if err == nil {
			return fmt.Errorf("%w: the server of %s ignores conditional writes, which an archive needs; use one that has If-Match and If-None-Match",
				errors.ErrUnsupported, a.url)
		}
		if !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

// findTip reads the last list of marks, and the shipments after it.
func (a *Archive) findTip(ctx context.Context) (*tip, error) {
	h, version, err := a.readHead(ctx)
	if err != nil {
		return nil, err
	}
	t := &tip{head: h, version: version, last: header{Archive: h.Archive, Store: h.Founder}, marks: shipment.Marks{}}
	if h.Listed > 0 {
		name := logName(h.Listed)
		if h.Listed <= h.Base.Seq {
			name = h.Base.name()
		}
		o, err := a.requireObject(ctx, name, h.Archive)
		if err != nil {
			return nil, err
		}
		t.advance(o.header, 0)
	}
	err = a.eachShipment(ctx, &h, t.last.position(), func(o *object) (bool, error) {
		t.advance(o.header, int64(len(o.data)))
		if o.Listed {
			return true, nil
		}
		return true, a.withStream(ctx, o, func(r io.Reader) error { return t.marks.Replay(shipment.NewReader(r)) })
	})
	t.stale = t.head != h
	return t, err
}

// advance moves the tip to a shipment. Unless that lists the marks, the caller moves those.
func (t *tip) advance(h header, size int64) {
	t.unlisted += size
	if h.Listed {
		t.marks, t.unlisted, t.head.Listed = shipment.NewMarks(h.Marks), 0, h.Seq
	}
	if h.Seq == 1 && t.head.BasedAt == 0 {
		t.head.BasedAt = h.Time
	}
	h.Listed, h.Marks = false, nil
	t.last, t.head.Seq, t.head.Founder, t.stale = h, h.Seq, 0, true
}

// listDue reports whether the next shipment, of a size, should list the marks.
func (t *tip) listDue(size int64) bool {
	return t.head.Listed == 0 || t.last.Seq+1-t.head.Listed >= maxUnlisted || t.unlisted+size >= int64(listRatio*markBytes*(len(t.marks)+1))
}

// saveHead brings the head in the bucket up to the tip.
func (a *Archive) saveHead(ctx context.Context, t *tip) (err error) {
	if !t.stale {
		return nil
	}
	t.version, err = a.writeHead(ctx, &t.head, t.version)
	t.stale = err != nil
	return err
}

// admit refuses a store that may not continue the archive. One may if it shipped last, or if it was
// restored from the very last shipment, and then it takes over.
func (a *Archive) admit(t *tip, id standby.Identity, dir string) error {
	switch origin := id.Origin; {
	case t.last.Store == id.Store, origin.Archive == t.head.Archive && origin.ID == t.last.ID:
		return nil
	case origin.Archive == t.head.Archive:
		return refuse("the store in %s was restored from shipment %d of %s, and another has shipped there since, up to %d: "+
			"the restore was not of the newest, or a standby has taken it over; if this one is to go on, give it a new URL",
			dir, origin.Seq, a.url, t.last.Seq)
	}
	return refuse("%s belongs to another store than the one in %s, or a standby has taken it over; if this one is to go on, give it a new URL",
		a.url, dir)
}
