package server

import (
	"context"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/foldlog/foldlog/internal/engine/state"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/format/batch"
)

// fetchRequest is a Fetch request, and the answers found for it so far.
type fetchRequest struct {
	maxWait            time.Duration
	minBytes, maxBytes int64
	incremental        bool // it counts on a session, which the server never grants
	noLoneEmpty        bool // see loneEmptyVersion
	topics             []fetchTopic
}

type fetchTopic struct {
	name       string
	partitions []fetchPartition
}

type fetchPartition struct {
	number   int32
	offset   int64
	maxBytes int64

	served *served
	state  *state.State // pinned while pieces point into its segments
	pieces []piece
	end    int64 // the high watermark
	code   int16
}

// decodeFetch ignores the isolation level, as every client gets only committed records.
func decodeFetch(r request) (*fetchRequest, error) {
	d, f := r.decoder(), &fetchRequest{noLoneEmpty: r.version < loneEmptyVersion}
	d.Int32() // the replica's id
	f.maxWait = min(time.Duration(d.Int32())*time.Millisecond, maxFetchWait)
	f.minBytes, f.maxBytes = int64(d.Int32()), min(int64(d.Int32()), maxFetchBytes)
	d.Int8() // the isolation level
	if r.version >= 7 {
		d.Int32()                     // the session's id, which kafka-go sets to -1 for none
		f.incremental = d.Int32() > 0 // the epoch, which is 0 or -1 in a request that names every partition
	}
	d.each(func() {
		t := fetchTopic{name: d.string()}
		d.each(func() { t.partitions = append(t.partitions, decodeFetchPartition(&d, r.version)) })
		f.topics = append(f.topics, t)
	})
	// What follows is for sessions and racks, of which there are none.
	return f, d.verdict(r)
}

func decodeFetchPartition(d *decoder, version int16) (p fetchPartition) {
	p.number = d.Int32()
	if version >= 9 {
		d.Int32() // the current leader epoch
	}
	p.offset = d.Int64()
	if version >= 12 {
		d.Int32() // the last fetched epoch
	}
	if version >= 5 {
		d.Int64() // a replica's log start
	}
	p.maxBytes = int64(d.Int32())
	return p
}

func (f *fetchRequest) each(visit func(topic string, p *fetchPartition)) {
	for _, t := range f.topics {
		for i := range t.partitions {
			visit(t.name, &t.partitions[i])
		}
	}
}

// release drops the answers.
func (f *fetchRequest) release() {
	f.each(func(_ string, p *fetchPartition) {
		if p.state != nil {
			p.state.Release()
		}
		p.state, p.pieces = nil, nil
	})
}

func (c *conn) fetch(ctx context.Context, r request) error {
	f, err := decodeFetch(r)
	if err != nil {
		return err
	}
	defer f.release()
	if f.incremental {
		return c.send(ctx, c.encodeFetch(r, kerr.FetchSessionIDNotFound.Code, nil)...)
	}
	deadline, held := time.Now().Add(f.maxWait), c.held.Load()
	for {
		g := c.gather(f)
		if g.size >= f.minBytes || g.urgent || len(f.topics) == 0 || ctx.Err() != nil || !time.Now().Before(deadline) {
			if g.starved && g.size == 0 {
				_ = c.makeRoom(ctx) // for the next fetch; the end of ctx shows at the next read
			}
			if err := c.send(ctx, c.encodeFetch(r, 0, f.topics)...); err != nil {
				return err
			}
			if c.in.Buffered() == 0 {
				f.each(func(_ string, p *fetchPartition) { p.checkAhead() })
			}
			return nil
		}
		seen := map[*table.Table]*state.State{}
		f.each(func(_ string, p *fetchPartition) {
			if seen[p.served.Table] == nil {
				seen[p.served.Table] = p.state
			}
		})
		f.release()
		c.keep(held)
		_ = c.atClientsPace(func() error { return awaitAny(ctx, seen, deadline) }) // The next round meets any error again.
	}
}

// gather answers every partition from its current state.
func (c *conn) gather(f *fetchRequest) *fetchBuilder {
	g := &fetchBuilder{conn: c, room: f.maxBytes, noLoneEmpty: f.noLoneEmpty}
	f.each(func(topic string, p *fetchPartition) {
		err := c.mayRead(topic)
		if err == nil {
			p.served, p.state, err = c.catalog.pin(topic, p.number)
		}
		if err == nil {
			p.pieces, err = g.read(p)
		}
		p.code = c.code(err)
		if err != nil {
			g.urgent = true
		}
	})
	return g
}

// checkAhead checks what a consumer that is behind will ask for next, while it takes in the answer p. It goes only as
// far as the batches can plainly be sent as they are, and the next fetch deals with any others.
func (p *fetchPartition) checkAhead() {
	if len(p.pieces) == 0 || p.pieces[len(p.pieces)-1].segment == nil {
		return
	}
	sent, clean := p.pieces[len(p.pieces)-1], &p.served.clean
	from, ok := clean.from(p.state, sent.segment, sent.position)
	if !ok {
		return
	}
	until := sent.segment.CheckInPlace(from, p.state.End, sent.position+2*int64(len(sent.bytes)), func(b batch.Batch) bool {
		return !p.state.Set.Hidden(b) && b.Count() > 0 && plainlyVisible(p.state, b)
	})
	clean.add(p.state, sent.segment, from.Position, until)
}

// awaitAny returns when a table's state is no longer the one seen, or at the deadline.
func awaitAny(ctx context.Context, seen map[*table.Table]*state.State, deadline time.Time) error {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	var waiting sync.WaitGroup
	for t, state := range seen {
		if len(seen) == 1 {
			return t.States().Wait(ctx, state, nil)
		}
		waiting.Go(func() {
			_ = t.States().Wait(ctx, state, nil) // Whatever ends one wait ends all.
			cancel()
		})
	}
	waiting.Wait()
	if len(seen) == 0 {
		<-ctx.Done()
	}
	return nil
}

func (c *conn) encodeFetch(r request, code int16, topics []fetchTopic) []piece {
	e := encoder{flexible: r.flexible, buf: c.begin(r)}
	e.int32(0) // no throttling
	if r.version >= 7 {
		e.int16(code)
		e.int32(0) // no session: each request names all its partitions
	}
	e.length(len(topics))
	for _, t := range topics {
		e.string(t.name)
		e.length(len(t.partitions))
		for i := range t.partitions {
			t.partitions[i].encode(&e, r.version)
		}
		e.end()
	}
	e.end()
	return e.finish()
}

func (p *fetchPartition) encode(e *encoder, version int16) {
	start, end := int64(-1), int64(-1)
	if p.state != nil {
		start, end = p.state.Start(), p.end
	}
	e.int32(p.number)
	e.int16(p.code)
	e.int64(end) // the high watermark
	e.int64(end) // the last stable offset
	if version >= 5 {
		e.int64(start)
	}
	e.length(0) // aborted transactions, whose records are never sent
	if version >= 11 {
		e.int32(-1) // no other replica to prefer
	}
	e.splice(p.pieces)
	e.end()
}
