package archive

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/format/envelope"
	"github.com/foldlog/foldlog/internal/format/frame"
	"github.com/foldlog/foldlog/internal/storage/shipment"
	"github.com/foldlog/foldlog/internal/storage/standby"
)

// This file has the names and the contents of an archive's objects, which docs/format.md describes.

const (
	headName        = "head"
	logPrefix       = "log/"
	basePrefix      = "base/"
	basePartsPrefix = "base-parts/"

	seqDigits = 12
	// shipmentsPerFolder keeps a directory of the archive to a size that is quick to list.
	shipmentsPerFolder = 10_000
	baseTimeLayout     = "20060102T150405.000Z"

	headKind   = "FLAH"
	objectKind = "FLAO"

	headerFrame frame.Kind = 'H'
	dataFrame   frame.Kind = 'D'

	// defaultPartBytes is how much of a stream one object holds, and so the memory that an upload needs.
	defaultPartBytes = 16 << 20
	maxHeadBytes     = 4 << 10
	maxObjectBytes   = defaultPartBytes + envelope.MaxBytes + 2*frame.HeaderSize
)

func logName(seq int64) string {
	return fmt.Sprintf("%s%08d/%0*d", logPrefix, seq/shipmentsPerFolder, seqDigits, seq)
}

// seqOf returns the number of the shipment that an object belongs to.
func seqOf(name string) (int64, bool) {
	file := path.Base(name)
	seq, err := strconv.ParseUint(file[:min(seqDigits, len(file))], 10, 63)
	return int64(seq), err == nil && len(file) >= seqDigits
}

// A base names the whole store as of one shipment. The zero value is none.
type base struct {
	_msgpack struct{} `msgpack:",as_array"` //nolint:unused // It selects the short encoding.

	Seq  int64
	Time int64 // the shipment's
}

func (b base) name() string {
	return fmt.Sprintf("%s%0*d-%s", basePrefix, seqDigits, b.Seq, time.UnixMilli(b.Time).UTC().Format(baseTimeLayout))
}

func parseBase(name string) (b base, ok bool) {
	_, stamp, _ := strings.Cut(name, "-")
	at, _ := time.Parse(baseTimeLayout, stamp) // The round trip below is the check.
	b.Seq, _ = seqOf(name)
	b.Time = at.UnixMilli()
	return b, b.name() == name
}

// head is the one object that is ever replaced.
type head struct {
	Archive uint64 `msgpack:"archive"` // random
	// Founder is the store that may write the first shipment.
	Founder uint64 `msgpack:"founder,omitempty"`
	// Seq is the newest shipment, or the one before it.
	Seq int64 `msgpack:"seq"`
	// Listed is the last shipment whose header has the marks, unless Base, which has them too, is as new.
	Listed int64 `msgpack:"listed"`
	// Base is the newest base, and BasedAt is when it was begun. The first shipment has the whole store
	// too, and counts for BasedAt.
	Base    base  `msgpack:"base"`
	BasedAt int64 `msgpack:"based_at"`
	// Oldest is the base before which all is pruned, or is about to be.
	Oldest base `msgpack:"oldest"`
}

// errNoArchive is a place that holds nothing.
var errNoArchive = errors.New("there is no archive")

func (a *Archive) readHead(ctx context.Context) (h head, version string, _ error) {
	data, version, err := a.get(ctx, headName, maxHeadBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return h, "", a.explainNoHead(ctx)
	} else if err != nil {
		return h, "", err
	}
	if err := envelope.Unmarshal(headKind, data, &h); err != nil {
		return h, "", a.errDamaged(headName, err)
	}
	return h, version, nil
}

// explainNoHead tells a place that is empty from an archive that has lost its head, and from other files.
func (a *Archive) explainNoHead(ctx context.Context) error {
	var first string
	err := a.list(ctx, "", func(name string) bool {
		first = name
		return false
	})
	_, numbered := seqOf(first)
	switch {
	case err != nil:
		return err
	case first == "" || first == headName: // Someone may just have made it.
		return fmt.Errorf("%w: %w at %s", errs.ErrNotFound, errNoArchive, a.url)
	case numbered && (strings.HasPrefix(first, logPrefix) || strings.HasPrefix(first, basePrefix) || strings.HasPrefix(first, basePartsPrefix)):
		return fmt.Errorf("%w: %s is missing, so no one can tell where the archive ends; put it back", errs.ErrCorrupt, a.where(headName))
	}
	return fmt.Errorf("%w: %s is no archive, and holds %.300q; an archive needs a directory or a prefix to itself", errs.ErrInvalid, a.url, first)
}

func (a *Archive) writeHead(ctx context.Context, h *head, replaces string) (version string, _ error) {
	data, err := envelope.Marshal(headKind, h)
	if err != nil {
		return "", err
	}
	return a.put(ctx, headName, data, replaces)
}

// listBases returns the bases from the head's oldest to its newest. Those two are there even if their
// objects are not, so that whoever needs one reports it.
func (a *Archive) listBases(ctx context.Context, h *head) (bases []base, _ error) {
	if h.Base.Seq == 0 {
		return nil, nil
	}
	if h.Oldest.Seq > 0 && h.Oldest.Seq < h.Base.Seq {
		bases = append(bases, h.Oldest)
	}
	err := a.list(ctx, basePrefix, func(name string) bool {
		if b, ok := parseBase(name); ok && b.Seq > h.Oldest.Seq && b.Seq < h.Base.Seq {
			bases = append(bases, b)
		}
		return true
	})
	return append(bases, h.Base), err
}

// A header begins every other object. A base has that of its shipment, with parts of its own.
type header struct {
	Archive uint64 `msgpack:"archive"`
	Seq     int64  `msgpack:"seq"`
	// ID is random, and Prev is that of the shipment before.
	ID   uint64 `msgpack:"id,omitempty"`
	Prev uint64 `msgpack:"prev,omitempty"`
	Time int64  `msgpack:"time,omitempty"`
	// Store is the identity of the store that shipped it, and Place tells that store from a copy of its directory.
	Store uint64 `msgpack:"store,omitempty"`
	Place uint64 `msgpack:"place,omitempty"`

	// Parts counts the objects that hold the stream before this one's data, and Upload is in their names.
	Parts  int    `msgpack:"parts,omitempty"`
	Upload uint64 `msgpack:"upload,omitempty"`

	// With Listed, Marks are those of every table after the shipment. An archiver resumes from there.
	Listed bool            `msgpack:"listed,omitempty"`
	Marks  []shipment.Mark `msgpack:"marks,omitempty"`
}

func (h *header) position() standby.Position {
	return standby.Position{Archive: h.Archive, Seq: h.Seq, ID: h.ID, Time: h.Time}
}

// partName names a part of a base, or else of a shipment.
func partName(ofBase bool, seq int64, upload uint64, n int) string {
	stem := logName(seq)
	if ofBase {
		stem = fmt.Sprintf("%s%0*d", basePartsPrefix, seqDigits, seq)
	}
	return fmt.Sprintf("%s.%016x.%06d", stem, upload, n)
}

// An object is a header and a piece of a shipment's stream.
type object struct {
	header
	name string
	data []byte
}

func appendObject(buf []byte, h *header, data []byte) ([]byte, error) {
	sealed, err := envelope.Marshal(objectKind, h)
	if err != nil {
		return nil, err
	}
	out := bytes.NewBuffer(buf)
	out.Grow(len(sealed) + len(data) + 2*frame.HeaderSize)
	err = errors.Join(frame.Write(out, headerFrame, sealed), frame.Write(out, dataFrame, data))
	return out.Bytes(), err
}

func decodeObject(raw []byte) (*object, error) {
	first, sealed, rest, err := frame.Cut(raw)
	if err != nil {
		return nil, err
	}
	second, data, rest, err := frame.Cut(rest)
	if err != nil {
		return nil, err
	}
	if first != headerFrame || second != dataFrame || len(rest) > 0 {
		return nil, errors.New("it is not a header and its data")
	}
	o := &object{data: data}
	return o, envelope.Unmarshal(objectKind, sealed, &o.header)
}

// readObject is fs.ErrNotExist for one that is missing.
func (a *Archive) readObject(ctx context.Context, name string, archive uint64) (*object, error) {
	raw, _, err := a.get(ctx, name, maxObjectBytes)
	if err != nil {
		return nil, err
	}
	o, err := decodeObject(raw)
	if err != nil {
		return nil, a.errDamaged(name, err)
	}
	if seq, _ := seqOf(name); o.Seq != seq || o.Archive != archive {
		return nil, a.errDamaged(name, errors.New("it belongs to another shipment"))
	}
	o.name = name
	return o, nil
}

// requireObject is readObject for one that must be there.
func (a *Archive) requireObject(ctx context.Context, name string, archive uint64) (*object, error) {
	o, err := a.readObject(ctx, name, archive)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, a.errMissing(name)
	}
	return o, err
}
