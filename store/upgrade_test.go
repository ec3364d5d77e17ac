package store_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/storage/keyindex"
	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/store"
)

func contentsOf(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	require.NoError(t, filepath.WalkDir(dir, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(name)
		files[name] = string(data)
		return err
	}))
	return files
}

func indexFiles(t *testing.T, dir, prefix string) []string {
	names, err := filepath.Glob(filepath.Join(dir, "*", prefix+"*"))
	require.NoError(t, err)
	return names
}

// upgrade takes a store of format 1 through a reader, which must change nothing, and a writer, which must migrate
// it unasked. check is given the store before, during and after that.
func upgrade(t *testing.T, dir string, check func(*store.Store)) {
	require.NotEmpty(t, indexFiles(t, dir, keyindex.OldFilePrefix))
	before := contentsOf(t, dir)
	reader, err := store.Open(dir, &store.Options{ReadOnly: true, IndexMemory: 1 << 20})
	require.NoError(t, err)
	check(reader)
	require.True(t, maps.Equal(before, contentsOf(t, dir)), "a reader has changed the files")

	writer, err := store.Open(dir, &store.Options{CheckInterval: 10 * time.Millisecond, IndexMemory: 1 << 20})
	require.NoError(t, err)
	check(writer)
	if runtime.GOOS == "windows" { // It removes no file that is mapped.
		require.NoError(t, reader.Close())
		reader = writer
	}
	soon(t, "the snapshots are gone", func() bool { return len(indexFiles(t, dir, keyindex.OldFilePrefix)) == 0 })
	require.NotEmpty(t, indexFiles(t, dir, keyindex.RunPrefix))
	check(reader)
	check(writer)
	require.NoError(t, errors.Join(reader.Close(), writer.Close()))
}

func TestAStoreOfFormat1IsMigratedInTheBackground(t *testing.T) {
	text, err := os.ReadFile("testdata/format1.json")
	require.NoError(t, err)
	var want map[string]releasedTable
	require.NoError(t, json.Unmarshal(text, &want))
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS("testdata/format1")))
	upgrade(t, dir, func(db *store.Store) {
		for name, table := range want {
			opened, err := db.Table(name, nil)
			require.NoError(t, err)
			// The writer may compact, so only the state is sure to stay.
			require.Equal(t, table.values(), valuesOf(t, opened.Scan("")))
		}
	})
}

func (want releasedTable) values() map[string]string {
	values := map[string]string{}
	for _, r := range want.Records {
		if values[r.Key] = string(r.Value); r.Deleted {
			delete(values, r.Key)
		}
	}
	return values
}

// A sharedStore is written in turns by this build and by a released command.
type sharedStore struct {
	t            *testing.T
	command, dir string
	rng          *rand.Rand
	values       map[string]string
}

// A line is a record as the command imports and prints it.
type line struct {
	Key     string `json:"key"`
	Value   string `json:"value,omitempty"`
	Deleted bool   `json:"deleted,omitempty"`
}

func (s *sharedStore) run(input []byte, args ...string) []byte {
	cmd := exec.Command(s.command, append([]string{"-d", s.dir}, args...)...)
	var complaints strings.Builder
	cmd.Stdin, cmd.Stderr = bytes.NewReader(input), &complaints
	out, err := cmd.Output()
	require.NoError(s.t, err, "%v: %s", args, &complaints)
	return out
}

func (s *sharedStore) nextChange() line {
	l := line{Key: fmt.Sprint("key/", s.rng.IntN(100_000)), Deleted: s.rng.IntN(5) == 0}
	delete(s.values, l.Key)
	if !l.Deleted {
		l.Value = fmt.Sprint("v", s.rng.Uint32())
		s.values[l.Key] = l.Value
	}
	return l
}

func (s *sharedStore) writeThere(changes int) {
	var input bytes.Buffer
	for range changes {
		require.NoError(s.t, json.NewEncoder(&input).Encode(s.nextChange()))
	}
	s.run(input.Bytes(), "import", "t", "-")
}

func (s *sharedStore) checkThere() {
	s.run(nil, "verify")
	got := map[string]string{}
	for text := range bytes.Lines(s.run(nil, "scan", "t", "--json")) {
		var l line
		require.NoError(s.t, json.Unmarshal(text, &l))
		got[l.Key] = l.Value
	}
	require.True(s.t, maps.Equal(s.values, got), "the released build has %d keys, want %d", len(got), len(s.values))
}

func (s *sharedStore) checkHere(db *store.Store) {
	table, err := db.Table("t", nil)
	require.NoError(s.t, err)
	require.True(s.t, maps.Equal(s.values, valuesOf(s.t, table.Scan(""))))
	require.EqualValues(s.t, len(s.values), table.Stats().Keys)
	for i := 0; i < 100_000; i += 97 {
		r, err := table.Get(fmt.Sprint("key/", i))
		if !errors.Is(err, store.ErrNotFound) {
			require.NoError(s.t, err)
		}
		require.Equal(s.t, s.values[fmt.Sprint("key/", i)], string(r.Value))
	}
}

func (s *sharedStore) writeHere(batches int) {
	db, err := store.Open(s.dir, &store.Options{IndexMemory: 1 << 20})
	require.NoError(s.t, err)
	s.checkHere(db)
	table, err := db.Table("t", nil)
	require.NoError(s.t, err)
	for range batches {
		var b store.Batch
		for range 1000 {
			l := s.nextChange()
			b.Add(store.Record{Key: l.Key, Value: []byte(l.Value), Deleted: l.Deleted})
		}
		_, err := table.Write(background, &b)
		require.NoError(s.t, err)
	}
	require.NoError(s.t, db.Close())
}

func TestAStorePassesToAReleasedBuildAndBack(t *testing.T) {
	s := &sharedStore{t, os.Getenv("FOLDLOG_RELEASED"), t.TempDir(), rand.New(rand.NewPCG(testutil.Seed(t), 0)), map[string]string{}}
	if s.command == "" {
		t.Skip("make test-released builds the command that this needs")
	}
	s.run(nil, "config", "t", "segment.bytes=2MiB", "delete.retention.ms=1")
	s.writeThere(150_000)
	s.run(nil, "compact", "t")
	s.writeThere(5000)
	upgrade(t, s.dir, s.checkHere)

	// The runs still fit after a few writes there.
	s.writeHere(20)
	s.checkThere()
	s.writeThere(1000)
	s.writeHere(20)

	// They do not once that build has removed tombstones which they have not seen.
	outdated := indexFiles(t, s.dir, keyindex.RunPrefix)
	s.writeThere(20_000)
	s.run(nil, "compact", "t")
	s.run(nil, "compact", "t")
	s.checkThere()
	upgrade(t, s.dir, s.checkHere)
	for _, name := range outdated {
		require.NoFileExists(t, name)
	}
	s.checkThere()
}
