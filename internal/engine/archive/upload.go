package archive

import (
	"context"
	"errors"
	"io/fs"
)

// An upload takes a shipment's stream. It stores a part whenever it has one, and commit stores the
// rest with the header. So a small shipment is one object, and none counts until it is whole.
type upload struct {
	ctx     context.Context
	archive *Archive
	ofBase  bool
	part    header // It describes the next part.

	data    []byte
	encoded []byte
}

func (a *Archive) newUpload(ctx context.Context, archive uint64, seq int64, ofBase bool) *upload {
	return &upload{ctx: ctx, archive: a, ofBase: ofBase, part: header{Archive: archive, Seq: seq, Upload: a.env.NewID()}}
}

func (u *upload) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		if len(u.data) == u.archive.partBytes {
			if err := u.storePart(); err != nil {
				return len(p) - len(rest), err
			}
		}
		n := min(len(rest), u.archive.partBytes-len(u.data))
		if need := len(u.data) + n; need > cap(u.data) {
			u.data = append(make([]byte, 0, min(4*need, u.archive.partBytes)), u.data...) // Append alone would copy far more often.
		}
		u.data, rest = append(u.data, rest[:n]...), rest[n:]
	}
	return len(p), nil
}

func (u *upload) partName(n int) string { return partName(u.ofBase, u.part.Seq, u.part.Upload, n) }

func (u *upload) storePart() (err error) {
	u.encoded, err = appendObject(u.encoded[:0], &u.part, u.data)
	if err != nil {
		return err
	}
	_, err = u.archive.put(u.ctx, u.partName(u.part.Parts), u.encoded, "")
	if err != nil && !errors.Is(err, fs.ErrExist) { // The name is this upload's alone, so an earlier attempt has stored it.
		return err
	}
	u.data = u.data[:0]
	u.part.Parts++
	return nil
}

// commit is fs.ErrExist if the name is taken.
func (u *upload) commit(name string, h header) (err error) {
	h.Parts, h.Upload = u.part.Parts, 0
	if h.Parts > 0 {
		h.Upload = u.part.Upload
	}
	u.encoded, err = appendObject(u.encoded[:0], &h, u.data)
	if err != nil {
		return err
	}
	_, err = u.archive.put(u.ctx, name, u.encoded, "")
	return err
}

// abandon removes the parts of an upload that was not committed. Those that stay are pruned in their turn.
func (u *upload) abandon() {
	names := make([]string, u.part.Parts)
	for n := range names {
		names[n] = u.partName(n)
	}
	if len(names) > 0 && u.ctx.Err() == nil {
		_ = u.archive.remove(u.ctx, names) // The caller has the first error to report.
	}
}

// size is that of the stream so far.
func (u *upload) size() int64 {
	return int64(u.part.Parts)*int64(u.archive.partBytes) + int64(len(u.data))
}

func (a *Archive) remove(ctx context.Context, names []string) error {
	ctx, cancel := context.WithTimeout(ctx, 3*requestLimit)
	defer cancel()
	return a.retry(ctx, func() error { return a.bucket.Remove(ctx, names) })
}
