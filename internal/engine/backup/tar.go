package backup

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"time"

	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/format/tarfile"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

const (
	streamBuffer = 256 << 10
	// Root's tar applies no umask, so the stream's own modes must keep others out.
	tarFileMode = 0o640
	tarDirMode  = 0o750
)

// WriteTar writes every table of m as of one instant to w, as a tar of a store's directory.
//
// The first entry is a manifest that says "unfinished", and the last replaces it by the real one. So
// wherever the stream is cut, what has been unpacked refuses to open.
func WriteTar(ctx context.Context, m *manager.Manager, w io.Writer, progress Progress) (Result, error) {
	b, err := begin(ctx, m, progress)
	if err != nil {
		return Result{}, err
	}
	defer b.cut.release()
	buffered := bufio.NewWriterSize(w, streamBuffer)
	out := &tarOutput{w: tarfile.NewWriter(buffered), now: b.env.Clock.Now()}
	if err := out.writeManifest(&manifest.Manifest{Unfinished: true}); err != nil {
		return Result{}, err
	}
	// If the source fails before the buffer fills, its reader still learns what the stream is.
	if err := buffered.Flush(); err != nil {
		return Result{}, err
	}
	mf, result, err := b.copyTo(ctx, out)
	if err != nil {
		return Result{}, err
	}
	if err := out.writeManifest(mf); err != nil {
		return Result{}, err
	}
	return result, cmp.Or(out.w.Close(), buffered.Flush())
}

type tarOutput struct {
	w   *tarfile.Writer
	now time.Time
}

func (t *tarOutput) writeHeader(kind byte, name string, mode, size int64) error {
	// Windows has no such ids, and gives -1.
	uid, gid := max(os.Getuid(), 0), max(os.Getgid(), 0)
	return t.w.Begin(tarfile.Entry{Kind: kind, Name: name, Mode: mode, Size: size, Time: t.now.Unix(), UID: uid, GID: gid})
}

func (t *tarOutput) writeFile(name string, data []byte) error {
	if err := t.writeHeader(tarfile.File, name, tarFileMode, int64(len(data))); err != nil {
		return err
	}
	_, err := t.w.Write(data)
	return err
}

func (t *tarOutput) writeEncoded(name string, encode func() ([]byte, error)) error {
	data, err := encode()
	if err != nil {
		return err
	}
	return t.writeFile(name, data)
}

func (t *tarOutput) writeManifest(mf *manifest.Manifest) error {
	return t.writeEncoded(manifest.File, mf.Encode)
}

func segmentPath(key manifest.Key, base int64, ext string) string {
	return path.Join(key.String(), segment.Name{Base: base, Ext: ext}.String())
}

func (t *tarOutput) beginLog(key manifest.Key) error {
	return t.writeHeader(tarfile.Dir, key.String()+"/", tarDirMode, 0)
}

// writeSegment reads the source twice, because tar needs a file's size before its bytes.
func (t *tarOutput) writeSegment(ctx context.Context, key manifest.Key, from *segmentSource) (segment.Summary, error) {
	var tracker segment.Tracker
	err := from.each(ctx, func(b batch.Batch) error {
		if tracker.Size == 0 {
			tracker = from.tracker(b)
		}
		tracker.Add(b)
		return nil
	})
	if err != nil || tracker.Size == 0 {
		return segment.Summary{}, err
	}
	name := segmentPath(key, tracker.Base, segment.LogExt)
	if err := t.writeHeader(tarfile.File, name, tarFileMode, tracker.Size); err != nil {
		return segment.Summary{}, err
	}
	var headers uint32
	err = from.each(ctx, func(b batch.Batch) error {
		headers = batch.CRC(headers, b[:batch.HeaderSize])
		from.advance(b.Size())
		_, err := t.w.Write(b)
		return err
	})
	if err == nil && int64(headers) != tracker.Headers {
		err = from.log.Segments[from.index].Damage(0, tracker.Base, fmt.Errorf("it changed while it was copied: %w", segment.ErrHeaders))
	}
	if err == nil {
		err = t.writeFile(segmentPath(key, tracker.Base, segment.IndexExt), tracker.OffsetIndex)
	}
	if err == nil {
		err = t.writeFile(segmentPath(key, tracker.Base, segment.TimeIndexExt), slices.Concat(tracker.TimeIndex, tracker.ClosingEntry()))
	}
	return tracker.Summary, err
}

func (t *tarOutput) finishLog(key manifest.Key, meta *logmeta.Meta) error {
	if err := t.writeFile(segmentPath(key, meta.Active, segment.LogExt), nil); err != nil {
		return err
	}
	if err := t.writeEncoded(path.Join(key.String(), logmeta.RecoveryFile), meta.FirstPoint().EncodeFile); err != nil {
		return err
	}
	return t.writeEncoded(path.Join(key.String(), logmeta.File), meta.Encode)
}
