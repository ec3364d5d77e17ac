package archive

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"strings"
	"sync"

	"github.com/foldlog/foldlog/internal/storage/standby"
)

const (
	// A day has tens of thousands of small shipments, and each takes a round trip. So up to maxAhead
	// are fetched at once, or fewer if objects like the last one would then pass aheadBytes.
	maxAhead   = 16
	aheadBytes = 48 << 20
)

// A prefetcher fetches numbered objects ahead of their use, and gives them out in order.
type prefetcher struct {
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	fetch     func(ctx context.Context, n int64) (*object, error)
	next, end int64 // These are yet to be asked for.
	pending   []chan fetched
	window    int
}

type fetched struct {
	object *object
	err    error
}

// newPrefetcher returns one of the objects from first up to end. The caller must close it.
func newPrefetcher(ctx context.Context, first, end int64, fetch func(context.Context, int64) (*object, error)) *prefetcher {
	p := &prefetcher{fetch: fetch, next: first, end: end, window: 2}
	p.ctx, p.cancel = context.WithCancel(ctx)
	return p
}

// take returns nil after the last.
func (p *prefetcher) take() (*object, error) {
	for ; p.next < p.end && len(p.pending) < p.window; p.next++ {
		n, result := p.next, make(chan fetched, 1)
		p.pending = append(p.pending, result)
		p.running.Go(func() {
			o, err := p.fetch(p.ctx, n)
			result <- fetched{o, err}
		})
	}
	if len(p.pending) == 0 {
		return nil, nil
	}
	got := <-p.pending[0]
	p.pending = p.pending[1:]
	if got.object != nil {
		p.window = max(2, min(p.window+1, maxAhead, aheadBytes/(len(got.object.data)+1)))
	}
	return got.object, got.err
}

func (p *prefetcher) close() {
	p.cancel()
	p.running.Wait()
}

// eachShipment calls visit with the shipments after a position, until it returns false. It checks that
// each follows the last, and that none is missing up to the head's.
func (a *Archive) eachShipment(ctx context.Context, h *head, after standby.Position, visit func(*object) (bool, error)) error {
	shipments := newPrefetcher(ctx, after.Seq+1, h.Seq+2, func(ctx context.Context, seq int64) (*object, error) {
		if seq <= h.Seq {
			return a.requireObject(ctx, logName(seq), h.Archive)
		}
		o, err := a.readObject(ctx, logName(seq), h.Archive)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, nil
		}
		return o, err
	})
	defer shipments.close()
	for {
		o, err := shipments.take()
		if o == nil {
			return err
		}
		if o.Prev != after.ID {
			return a.errDamaged(o.name, errors.New("it does not follow the shipment before it"))
		}
		if more, err := visit(o); !more || err != nil {
			return err
		}
		after = o.position()
	}
}

// withStream calls read with the stream of a shipment or a base: its parts, and then its own data.
func (a *Archive) withStream(ctx context.Context, o *object, read func(io.Reader) error) error {
	parts := newPrefetcher(ctx, 0, int64(o.Parts), func(ctx context.Context, n int64) (*object, error) {
		name := partName(strings.HasPrefix(o.name, basePrefix), o.Seq, o.Upload, int(n))
		part, err := a.requireObject(ctx, name, o.Archive)
		if err == nil && (part.Upload != o.Upload || part.Parts != int(n)) {
			return nil, a.errDamaged(name, errors.New("it is another part"))
		}
		return part, err
	})
	defer parts.close()
	return read(&stream{parts: parts, last: o})
}

type stream struct {
	parts *prefetcher
	last  *object // It is nil once its data is being read.
	data  []byte
}

func (s *stream) Read(p []byte) (int, error) {
	for len(s.data) == 0 {
		if s.last == nil {
			return 0, io.EOF
		}
		part, err := s.parts.take()
		if err != nil {
			return 0, err
		}
		if part == nil {
			part, s.last = s.last, nil
		}
		s.data = part.data
	}
	n := copy(p, s.data)
	s.data = s.data[n:]
	return n, nil
}
