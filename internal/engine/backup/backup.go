// Package backup copies a store, or a Kafka broker's directory, as of one instant: into a new store,
// into a tar stream, or as the changes since an earlier instant.
package backup

import (
	"context"
	"errors"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/engine/state"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// Result says what a backup holds.
type Result struct {
	Partitions int
	Records    int64
	Bytes      int64 // of record batches
}

func (r *Result) add(sum *segment.Summary) {
	r.Records += sum.Records
	r.Bytes += sum.Size
}

// Progress hears how many of the source's bytes are done. It may be nil.
type Progress func(done, total int64)

// Run copies every table of m as of one instant into the empty or missing dir. After an error it
// removes what it wrote, and whatever it cannot remove refuses to open.
func Run(ctx context.Context, m *manager.Manager, dir string, progress Progress) (Result, error) {
	dest, err := newDestination(m.Options().Env, dir, "back up")
	if err != nil {
		return Result{}, err
	}
	b, err := begin(ctx, m, progress)
	if err != nil {
		return Result{}, err
	}
	defer b.cut.release()
	var result Result
	err = dest.fill(func() (mf *manifest.Manifest, err error) {
		mf, result, err = b.copyTo(ctx, dest)
		return mf, err
	})
	if err != nil {
		return Result{}, err
	}
	return result, nil
}

// An output is where a backup's files go: a directory, or a tar stream.
type output interface {
	// beginLog comes before a log's files.
	beginLog(key manifest.Key) error
	// writeSegment writes one closed segment, and returns its summary. That has no size if the
	// source has no batch to give, and then nothing was written.
	writeSegment(ctx context.Context, key manifest.Key, from *segmentSource) (segment.Summary, error)
	// finishLog writes the rest of a log whose active segment is empty.
	finishLog(key manifest.Key, meta *logmeta.Meta) error
}

// A backup is one cut on its way to an output.
type backup struct {
	env        vfs.Env
	cut        cut
	fromBroker bool

	progress    Progress
	done, total int64
}

// begin takes the cut, which the caller must release.
func begin(ctx context.Context, m *manager.Manager, progress Progress) (*backup, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	c, err := takeCut(ctx, m, backupPatience)
	if err != nil {
		return nil, err
	}
	return &backup{env: m.Options().Env, cut: c, fromBroker: m.Kind() == manager.Broker, progress: progress, total: c.bytes()}, nil
}

// copyTo copies every table, and returns the manifest that lists them.
func (b *backup) copyTo(ctx context.Context, out output) (*manifest.Manifest, Result, error) {
	mf, result := new(manifest.Manifest), Result{Partitions: len(b.cut)}
	for _, p := range b.cut {
		meta, err := b.copyLog(ctx, p.entry.Key, p.state, out)
		if err != nil {
			return nil, Result{}, err
		}
		p.release()
		mf.Tables = append(mf.Tables, manifest.Entry{Key: p.entry.Key, ID: meta.ID})
		for i := range meta.Closed {
			result.add(&meta.Closed[i])
		}
	}
	b.advance(b.total)
	return mf, result, ctx.Err()
}

// copyLog writes a log's committed batches as closed segments. The active one starts empty at the
// log's end, so neither a gap nor an end beyond the last batch needs anything special.
func (b *backup) copyLog(ctx context.Context, key manifest.Key, s *state.State, out output) (*logmeta.Meta, error) {
	log := s.Log()
	if err := errors.Join(checkComplete(log), ctx.Err()); err != nil {
		return nil, err
	}
	if err := out.beginLog(key); err != nil {
		return nil, err
	}
	meta, err := b.metaFor(s)
	if err != nil {
		return nil, err
	}
	for i := range log.Segments {
		sum, err := out.writeSegment(ctx, key, &segmentSource{backup: b, log: log, meta: meta, index: i})
		if err != nil {
			return nil, err
		}
		if sum.Size > 0 {
			meta.Closed = append(meta.Closed, sum)
		}
	}
	return meta, out.finishLog(key, meta)
}

func (b *backup) advance(n int64) {
	b.done = min(b.done+n, b.total)
	if b.progress != nil {
		b.progress(b.done, b.total)
	}
}
