package manifest

import (
	"bytes"
	"cmp"
	"path/filepath"
	"slices"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/envelope"
)

// Writer is the manifest of a store that this process writes. It is not safe for concurrent use.
//
// Every change replaces the whole file, which is all that the first release can read. So that a new table
// still costs little in a store of thousands, a Writer keeps the listed ones indexed and encoded, and
// only copies their bytes.
type Writer struct {
	manifest Manifest
	encoded  encodedTables
	size     int64
	buf      []byte
}

// NewWriter takes over a manifest.
func NewWriter(m *Manifest) *Writer {
	w := &Writer{manifest: *m, encoded: encodedTables{}.with(m.Tables), size: m.Size()}
	w.manifest.index = newIndex(m)
	return w
}

// Manifest returns what is listed. The caller must not change it, and must not use it beside or after a Write.
// Only its slices may be kept, since what they hold never changes.
func (w *Writer) Manifest() *Manifest { return &w.manifest }

// TablesOn returns how many tables lie on a disk.
func (w *Writer) TablesOn(disk string) int { return w.manifest.index.onDisk[disk] }

// SizeWith is Manifest.Size with more tables.
func (w *Writer) SizeWith(more []Entry) int64 { return w.size + sizeOf(more) }

// Write lists more tables, if any, and replaces the file in dir, as vfs.ReplaceFile does. After an error the
// Writer lists what it did before. The file notes dir as its Home, if any table lies outside it.
func (w *Writer) Write(fsys vfs.FS, dir string, more []Entry) error {
	file := preencoded{Tables: w.encoded.with(more), Manifest: w.manifest}
	file.Home = ""
	if len(w.manifest.Disks()) > 0 || slices.ContainsFunc(more, func(e Entry) bool { return e.Disk != "" }) {
		file.Home = dir
	}
	file.GroupsID = file.Tables.groupsID
	var err error
	w.buf, err = envelope.MarshalInto(w.buf, kind, &file)
	if err == nil {
		err = vfs.ReplaceFile(fsys, filepath.Join(dir, File), w.buf)
	}
	if err != nil {
		return err
	}
	w.encoded, w.size = file.Tables, w.SizeWith(more)
	w.manifest.Tables, w.manifest.Home = append(w.manifest.Tables, more...), file.Home
	w.manifest.index.add(more)
	return nil
}

// preencoded is stored, with a field that hides the manifest's own tables from the encoder.
type preencoded struct {
	Tables   encodedTables `msgpack:"tables"`
	Manifest `msgpack:",inline"`
	GroupsID uint64 `msgpack:"groups,omitempty"`
}

// encodedTables are entries as the file has them, which is with Groups apart.
type encodedTables struct {
	count    int
	data     []byte
	groupsID uint64
}

// with returns a longer list, which shares the memory of t as the result of append does.
func (t encodedTables) with(more []Entry) encodedTables {
	out := bytes.NewBuffer(t.data)
	enc := msgpack.NewEncoder(out)
	for _, e := range more {
		if e.Key == Groups {
			t.groupsID = cmp.Or(t.groupsID, e.ID)
			continue
		}
		_ = e.EncodeMsgpack(enc) // A buffer refuses no write.
		t.count++
	}
	t.data = out.Bytes()
	return t
}

// EncodeMsgpack implements msgpack.CustomEncoder.
func (t encodedTables) EncodeMsgpack(enc *msgpack.Encoder) error {
	return cmp.Or(enc.EncodeArrayLen(t.count), msgpack.RawMessage(t.data).EncodeMsgpack(enc))
}
