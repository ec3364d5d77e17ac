// Package manifest is a store's list of tables. Replacing its file commits a table's creation, its
// drop, and a backup.
package manifest

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/envelope"
)

// File is the manifest's name in the store's directory.
const File = "foldlog.manifest"

const kind = "FLMF"

// Manifest lists a store's tables.
type Manifest struct {
	Tables []Entry `msgpack:"tables"`
	// Dropped are tables whose files may not all be removed yet.
	Dropped []Entry `msgpack:"dropped,omitempty"`
	// Unfinished marks a backup that is still being written, or never was finished.
	Unfinished bool `msgpack:"unfinished,omitempty"`
	// Cluster, in a replica, names the Kafka cluster that it follows.
	Cluster string `msgpack:"cluster,omitempty"`
	// Home is the store's own directory as of the last change, if it has extra disks. It tells how
	// they lay relative to the store, after all have been moved or copied together.
	Home string `msgpack:"home,omitempty"`

	index *index // It is set in one that a Cache or a Writer holds.
}

// Key names one partition of a table.
type Key struct {
	Name      string `msgpack:"name"`
	Partition int    `msgpack:"partition"`
}

// String is the name of the partition's directory.
func (k Key) String() string { return k.Name + "-" + strconv.Itoa(k.Partition) }

var legalName = regexp.MustCompile(`^[a-zA-Z0-9._-]{1,249}$`)

// MaxPartition keeps the name of a directory within 255 bytes.
const MaxPartition = 99_999

// Validate returns ErrInvalid unless the name follows Kafka's rule for topics.
func (k Key) Validate() error {
	if !legalName.MatchString(k.Name) || k.Name == "." || k.Name == ".." {
		return fmt.Errorf("%w: table name %.300q; use 1 to 249 ASCII letters, digits, '.', '_' and '-', other than \".\" and \"..\"",
			errs.ErrInvalid, k.Name)
	}
	if k.Partition < 0 || k.Partition > MaxPartition {
		return fmt.Errorf("%w: partition %d of table %s; use 0 to %d", errs.ErrInvalid, k.Partition, k.Name, MaxPartition)
	}
	return nil
}

// ParseKey is the inverse of String.
func ParseKey(dir string) (k Key, ok bool) {
	dash := strings.LastIndexByte(dir, '-')
	k.Name = dir[:max(dash, 0)]
	k.Partition, _ = strconv.Atoi(dir[dash+1:]) // The round trip below is the check.
	return k, (k == Groups || k.Validate() == nil) && k.String() == dir
}

// Entry is one partition of a table.
type Entry struct {
	Key  `msgpack:",inline"`
	ID   uint64 `msgpack:"id"`             // as in its metadata
	Disk string `msgpack:"disk,omitempty"` // one of the extra directories; "" for the store's own
}

// EncodeMsgpack writes what the fields' tags say. Dropping a table encodes every entry, and reflection would make
// that most of its cost in a store of thousands.
func (e Entry) EncodeMsgpack(enc *msgpack.Encoder) error {
	fields := 3
	if e.Disk != "" {
		fields++
	}
	err := cmp.Or(enc.EncodeMapLen(fields), enc.EncodeString("name"), enc.EncodeString(e.Name),
		enc.EncodeString("partition"), enc.EncodeInt(int64(e.Partition)), enc.EncodeString("id"), enc.EncodeUint(e.ID))
	if err != nil || e.Disk == "" {
		return err
	}
	return cmp.Or(enc.EncodeString("disk"), enc.EncodeString(e.Disk))
}

// Dir returns the entry's directory, in a store that is in root.
func (e Entry) Dir(root string) string {
	if e.Disk != "" {
		root = e.Disk
	}
	return filepath.Join(root, e.String())
}

// Sorted returns a copy of entries, by name and number.
func Sorted(entries []Entry) []Entry {
	return slices.SortedFunc(slices.Values(entries), func(a, b Entry) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Partition, b.Partition))
	})
}

// Find returns the entry of a partition.
func (m *Manifest) Find(k Key) (Entry, bool) {
	if m.index != nil {
		entry, found := m.index.entries[k]
		return entry, found
	}
	if i := slices.IndexFunc(m.Tables, func(e Entry) bool { return e.Key == k }); i >= 0 {
		return m.Tables[i], true
	}
	return Entry{}, false
}

// Clone returns a copy that may be changed.
func (m *Manifest) Clone() *Manifest {
	c := *m
	c.Tables, c.Dropped, c.index = slices.Clone(m.Tables), slices.Clone(m.Dropped), nil
	return &c
}

// Read reads the manifest in dir. A missing one is fs.ErrNotExist.
func Read(fsys vfs.FS, dir string) (*Manifest, error) {
	path := filepath.Join(dir, File)
	data, err := vfs.ReadFile(fsys, path, envelope.MaxBytes)
	if err != nil {
		return nil, err
	}
	m, err := Decode(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return m, nil
}

// Decode is the parser behind Read.
func Decode(data []byte) (*Manifest, error) {
	m := new(stored)
	if err := envelope.Unmarshal(kind, data, m); err != nil {
		return nil, err
	}
	for _, e := range slices.Concat(m.Tables, m.Dropped) {
		if e.Validate() != nil {
			return nil, fmt.Errorf("%w: it lists a table named %.300q", errs.ErrCorrupt, e.String())
		}
	}
	return m.toManifest(), nil
}

// Encode returns the contents of the manifest's file.
func (m *Manifest) Encode() ([]byte, error) { return envelope.Marshal(kind, m.toStored()) }

// Write replaces the manifest in dir, as vfs.ReplaceFile does.
func Write(fsys vfs.FS, dir string, m *Manifest) error {
	data, err := m.Encode()
	if err != nil {
		return err
	}
	return vfs.ReplaceFile(fsys, filepath.Join(dir, File), data)
}

// HasSeveral reports whether a table has any partition but 0.
func (m *Manifest) HasSeveral(name string) bool {
	if m.index != nil {
		return m.index.several[name]
	}
	return slices.ContainsFunc(m.Tables, func(e Entry) bool { return e.Name == name && e.Partition != 0 })
}

// Size is at least the size of the manifest's file.
func (m *Manifest) Size() int64 {
	const fixed = 8 << 10
	return fixed + sizeOf(m.Tables) + sizeOf(m.Dropped)
}

func sizeOf(entries []Entry) (size int64) {
	const perEntry = 48
	for i := range entries {
		size += int64(perEntry + len(entries[i].Name) + len(entries[i].Disk))
	}
	return size
}

// Disks returns the extra disks that hold tables, dropped ones too, in order.
func (m *Manifest) Disks() (disks []string) {
	if m.index != nil {
		return slices.DeleteFunc(slices.Sorted(maps.Keys(m.index.onDisk)), func(disk string) bool { return disk == "" })
	}
	for _, entries := range [][]Entry{m.Tables, m.Dropped} {
		for i := range entries {
			if disk := entries[i].Disk; disk != "" && !slices.Contains(disks, disk) {
				disks = append(disks, disk)
			}
		}
	}
	slices.Sort(disks)
	return disks
}

// SetHome notes the store's directory, if any table lies outside it.
func (m *Manifest) SetHome(dir string) {
	m.Home = ""
	if len(m.Disks()) > 0 {
		m.Home = dir
	}
}
