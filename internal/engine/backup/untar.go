package backup

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/format/envelope"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/format/tarfile"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/partition"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

const (
	// maxZstdWindow is what "zstd --long" uses, and the most that zstd itself reads without being told.
	maxZstdWindow = 128 << 20
)

var (
	gzipMagic = []byte{0x1f, 0x8b}
	zstdMagic = []byte{0x28, 0xb5, 0x2f, 0xfd}

	errCutShort = fmt.Errorf("%w: the stream ends before the backup does; fetch it again, or use another", errs.ErrCorrupt)
)

// ReadTar makes a store in the empty or missing dir from what WriteTar wrote, plain or compressed
// with gzip or zstd. It checks every batch before the store can be opened. After an error it removes
// what it wrote, and whatever it cannot remove refuses to open. newReader is tarread.New.
func ReadTar(ctx context.Context, env vfs.Env, r io.Reader, dir string, newReader func(io.Reader) tarfile.Reader) (Result, error) {
	dest, err := newDestination(env, dir, "restore")
	if err != nil {
		return Result{}, err
	}
	var result Result
	err = dest.fill(func() (*manifest.Manifest, error) {
		u := &unpacker{destination: dest, newReader: newReader, made: map[manifest.Key]bool{}, buf: make([]byte, vfs.HugePage)}
		mf, err := u.unpack(ctx, r)
		if err != nil {
			return nil, err
		}
		result, err = u.check(ctx, mf)
		return mf, err
	})
	if err != nil {
		return Result{}, err
	}
	return result, nil
}

// An unpacker writes a tar's logs into a destination, and keeps its manifest back.
type unpacker struct {
	*destination
	newReader func(io.Reader) tarfile.Reader
	made      map[manifest.Key]bool
	manifest  []byte // The last one counts, as it does for tar.
	buf       []byte
}

// A tarInput counts what has been read, heeds a context, and tells a failed read from bad bytes.
type tarInput struct {
	ctx    context.Context
	r      io.Reader
	read   int64
	failed error
}

func (in *tarInput) Read(p []byte) (int, error) {
	if err := in.ctx.Err(); err != nil {
		in.failed = err
		return 0, err
	}
	n, err := in.r.Read(p)
	in.read += int64(n)
	if err != nil && !errors.Is(err, io.EOF) {
		in.failed = err
	}
	return n, err
}

// A streamError is what is wrong with the stream's bytes, unless reading them failed.
type streamError struct{ error }

func (u *unpacker) unpack(ctx context.Context, r io.Reader) (*manifest.Manifest, error) {
	raw := &tarInput{ctx: ctx, r: r}
	err := u.unpackEntries(ctx, bufio.NewReaderSize(raw, streamBuffer))
	bad, isBad := errors.AsType[streamError](err)
	switch {
	case raw.failed != nil:
		return nil, raw.failed
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case raw.read == 0:
		return nil, fmt.Errorf("%w: the stream is empty; give it the output of 'foldlog backup -'", errs.ErrCorrupt)
	case isBad && errors.Is(bad.error, io.ErrUnexpectedEOF):
		return nil, errCutShort
	case isBad:
		return nil, fmt.Errorf("%w: the stream is damaged, or is not the output of 'foldlog backup -': %w", errs.ErrCorrupt, bad.error)
	case err != nil:
		return nil, err
	}
	return u.decodeManifest()
}

// decompress returns the tar inside r, and a function that frees the decoder.
func decompress(r *bufio.Reader) (io.Reader, func(), error) {
	magic, _ := r.Peek(len(zstdMagic)) // The next read meets the error again.
	switch {
	case bytes.HasPrefix(magic, gzipMagic):
		z, err := gzip.NewReader(r)
		return z, func() {}, err
	case bytes.HasPrefix(magic, zstdMagic):
		z, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
		return z, z.Close, err
	}
	return r, func() {}, nil
}

func (u *unpacker) unpackEntries(ctx context.Context, r *bufio.Reader) error {
	plain, free, err := decompress(r)
	if err != nil {
		return streamError{err}
	}
	defer free()
	in := &tarInput{ctx: ctx, r: plain}
	for entries := u.newReader(in); ; {
		entryEnd := in.read
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return finishStream(in, entryEnd)
		} else if err != nil {
			return streamError{err}
		}
		if err := u.unpackEntry(header, entries); err != nil {
			return err
		}
	}
}

// finishStream requires the two empty blocks that end a tar, which package tar does not. It then reads
// on through any padding, so that a compressed stream's checksum is checked and its writer sees no broken pipe.
func finishStream(in *tarInput, entryEnd int64) error {
	const longestPadding = 16 << 20
	if in.read-entryEnd < 2*tarfile.Block {
		return streamError{io.ErrUnexpectedEOF}
	}
	if _, err := io.Copy(io.Discard, io.LimitReader(in, longestPadding)); err != nil {
		return streamError{err}
	}
	return nil
}

// unpackEntry writes only the files of a log, under names that it has parsed. It skips a store's
// other files, which a tar of a closed store has, since they are made again.
func (u *unpacker) unpackEntry(header tarfile.Entry, content io.Reader) error {
	dir, file := path.Split(path.Clean(header.Name))
	key, inLog := manifest.ParseKey(strings.TrimSuffix(dir, "/"))
	_, isSegment := segment.ParseName(file)
	regular := header.Kind == tarfile.File
	switch {
	case header.Kind == tarfile.Dir:
		return nil
	case regular && dir == "" && file == manifest.File && header.Size <= envelope.MaxBytes:
		var err error
		u.manifest, err = io.ReadAll(content)
		return asStreamError(err)
	case regular && inLog && (isSegment || file == logmeta.File || file == logmeta.RecoveryFile):
		return u.writeFile(key, file, content)
	case regular && (dir == "" || inLog) && strings.HasPrefix(file, "foldlog."):
		_, err := io.Copy(io.Discard, content)
		return asStreamError(err)
	}
	return streamError{fmt.Errorf("%.300q is no file of a store", header.Name)}
}

func asStreamError(err error) error {
	if err == nil {
		return nil
	}
	return streamError{err}
}

func (u *unpacker) writeFile(key manifest.Key, name string, content io.Reader) error {
	if !u.made[key] {
		u.made[key] = true
		if err := u.beginLog(key); err != nil {
			return err
		}
	}
	f, err := u.env.FS.Create(filepath.Join(u.logDir(key), name))
	if err != nil {
		return err
	}
	for size, done := int64(0), false; !done && err == nil; {
		n := 0
		for n < len(u.buf) && err == nil {
			var read int
			read, err = content.Read(u.buf[n:])
			n += read
		}
		done = errors.Is(err, io.EOF)
		if err != nil && !done {
			err = streamError{err}
			break
		}
		_, err = f.WriteAt(u.buf[:n], size)
		size += int64(n)
	}
	if err == nil {
		err = f.Sync()
	}
	return cmp.Or(err, f.Close())
}

func (u *unpacker) decodeManifest() (*manifest.Manifest, error) {
	if u.manifest == nil {
		return nil, fmt.Errorf("%w: the stream has no %s; give it the output of 'foldlog backup -'", errs.ErrCorrupt, manifest.File)
	}
	mf, err := manifest.Decode(u.manifest)
	if err != nil {
		return nil, fmt.Errorf("%s in the stream: %w", manifest.File, err)
	}
	if mf.Unfinished {
		return nil, errCutShort
	}
	for _, entry := range mf.Tables {
		if entry.Disk != "" || mf.Cluster != "" || !u.made[entry.Key] {
			return nil, fmt.Errorf("%w: the stream does not hold table %s as a backup does; give it the output of 'foldlog backup -'",
				errs.ErrCorrupt, entry.Key)
		}
	}
	if len(mf.Tables) != len(u.made) {
		return nil, fmt.Errorf("%w: the stream has tables that its %s does not list", errs.ErrCorrupt, manifest.File)
	}
	return &manifest.Manifest{Tables: mf.Tables}, nil
}

// check reads every log back, and makes the names of its files durable.
func (u *unpacker) check(ctx context.Context, mf *manifest.Manifest) (Result, error) {
	result := Result{Partitions: len(mf.Tables)}
	for _, entry := range mf.Tables {
		err := u.checkLog(ctx, entry, &result)
		if errors.Is(err, errs.ErrCorrupt) {
			// Nothing is left to repair once the directory has been emptied.
			cause := strings.TrimSuffix(err.Error(), "; "+segment.Remedy)
			return Result{}, fmt.Errorf("%w: the backup is damaged, so use another (%s)", errs.ErrCorrupt, cause)
		} else if err != nil {
			return Result{}, err
		}
	}
	return result, nil
}

func (u *unpacker) checkLog(ctx context.Context, entry manifest.Entry, result *Result) error {
	dir := u.logDir(entry.Key)
	follower, err := partition.Follow(u.env.FS, dir)
	if err != nil {
		return err
	}
	defer follower.Close()
	log, err := follower.Pin()
	if err != nil {
		return err
	}
	defer log.Release()
	if log.Meta.ID != entry.ID {
		return fmt.Errorf("%w: %s holds another table than the one listed", errs.ErrCorrupt, entry.Key)
	}
	if err := eachBatch(ctx, log, 0, func(batch.Batch) error { return nil }); err != nil {
		return err
	}
	for _, seg := range log.Segments {
		tracker, err := seg.Retrace()
		if err == nil && seg != log.Active() && seg.Generation == 0 {
			_, err = seg.MendIndexes(true)
		}
		if err != nil {
			return err
		}
		result.add(&tracker.Summary)
	}
	if err := u.mendRecoveryPoint(dir, log); err != nil {
		return err
	}
	return u.env.FS.SyncDir(dir)
}

// mendRecoveryPoint writes the point of a log whose active segment is empty, which no checksum covers whole.
func (u *unpacker) mendRecoveryPoint(dir string, log partition.Extent) error {
	if log.End > log.Meta.Active {
		return nil
	}
	want, err := log.Meta.FirstPoint().EncodeFile()
	if err != nil {
		return err
	}
	found, err := logmeta.ReadRecoveryFile(u.env.FS, dir)
	if err != nil || bytes.Equal(found[:], want) {
		return err
	}
	return logmeta.WriteRecoveryPoint(u.env.FS, dir, log.Meta.FirstPoint())
}
