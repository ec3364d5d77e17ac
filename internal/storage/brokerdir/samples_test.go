package brokerdir_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/store"
)

// sample returns a writable copy of a real broker's files, and fails the test if anything changes it.
func sample(t *testing.T, name string) string {
	dir := filepath.Join(t.TempDir(), filepath.Base(name))
	require.NoError(t, os.CopyFS(dir, os.DirFS(testutil.SharedData(t, name))))
	before := fingerprints(t, dir)
	t.Cleanup(func() { require.Equal(t, before, fingerprints(t, dir)) })
	return dir
}

func fingerprints(t *testing.T, dir string) map[string]string {
	prints := map[string]string{}
	require.NoError(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, walkErr error) error {
		info, err := os.Stat(path)
		if err = errors.Join(walkErr, err); err != nil {
			return err
		}
		var data []byte
		if !info.IsDir() {
			data, err = os.ReadFile(path)
		}
		prints[path] = fmt.Sprint(info.ModTime(), sha256.Sum256(data))
		return err
	}))
	return prints
}

func TestPartitionsOfRealBrokers(t *testing.T) {
	dir := sample(t, "kafka-real")
	want := map[string]struct{ partition, records, keys, live int }{
		"connect-configs":       {0, 54, 39, 21},
		"streams-changelog-lz4": {0, 11, 11, 11},
		"log-append-time-lz4":   {0, 22, 1, 1},
		"purchases-snappy":      {0, 9, 9, 9},
		"offsets-compacted":     {17, 4, 2, 0},
		"offsets-mid-swap":      {13, 38, 2, 0},
		"kraft-control":         {0, 509, 0, 0}, // and a control record
		"three-segments":        {0, 882, 9, 9},
	}
	all := openReadOnly(t, dir)
	tables, err := all.Tables()
	require.NoError(t, err)
	require.Len(t, tables, len(want))
	for name, want := range want {
		t.Run(name, func(t *testing.T) {
			table := openPartition(t, all, name, want.partition)
			records, keys := allRecords(t, table), map[string]bool{}
			for _, r := range records {
				if !r.NoKey {
					keys[r.Key] = true
				}
			}
			require.Len(t, records, want.records)
			require.Len(t, keys, want.keys)
			require.Len(t, stateOf(t, table), want.live)

			alone := openReadOnly(t, filepath.Join(dir, fmt.Sprint(name, "-", want.partition)))
			require.Equal(t, records, allRecords(t, openPartition(t, alone, name, want.partition)))
		})
	}
	first := allRecords(t, openPartition(t, all, "log-append-time-lz4", 0))[0]
	require.EqualValues(t, 1558748402701, first.Time.UnixMilli())
}

// consumed returns what Kafka's own read_committed consumer got from a topic, by partition.
func consumed(t *testing.T, topic string) map[int][]store.Record {
	data, err := os.ReadFile(testutil.SharedData(t, "kafka-4.4/consumed/"+topic+".jsonl"))
	require.NoError(t, err)
	nullable := func(text *string) []byte {
		if text == nil {
			return nil
		}
		return []byte(*text)
	}
	records := map[int][]store.Record{}
	for text := range bytes.Lines(data) {
		var line struct {
			Partition      int
			Offset, Millis int64
			Key, Value     *string
			Headers        [][2]*string
		}
		require.NoError(t, json.Unmarshal(text, &line))
		r := store.Record{
			Offset: line.Offset, Time: time.UnixMilli(line.Millis).UTC(), Key: string(nullable(line.Key)),
			Value: nullable(line.Value), Deleted: line.Value == nil, NoKey: line.Key == nil,
		}
		for _, h := range line.Headers {
			r.Headers = append(r.Headers, store.Header{Key: *h[0], Value: nullable(h[1])})
		}
		records[line.Partition] = append(records[line.Partition], r)
	}
	return records
}

func requireWhatKafkaConsumed(t *testing.T, s *store.Store) {
	for topic, live := range map[string]int{"codecs": 32, "parts": 31, "trimmed": 18, "cleaned": 32, "txn": 29, "txn-cleaned": 30} {
		for n, want := range consumed(t, topic) {
			table := openPartition(t, s, topic, n)
			require.Equal(t, want, allRecords(t, table), "%s-%d", topic, n)
			require.Equal(t, state{}.apply(want...), stateOf(t, table), "%s-%d", topic, n)
			requireHistories(t, table, want)
			live -= len(stateOf(t, table))
		}
		require.Zero(t, live, topic)
	}
}

func requireHistories(t *testing.T, table *store.Table, records []store.Record) {
	byKey := map[string][]store.Record{}
	for _, r := range records {
		if !r.NoKey {
			byKey[r.Key] = append(byKey[r.Key], r)
		}
	}
	for key, want := range byKey {
		var got []store.Record
		for r, err := range table.History(key, 0) {
			require.NoError(t, err)
			got = append(got, r)
		}
		require.Equal(t, want, got)
	}
}

func TestEveryTopicGivesWhatKafkasConsumerGot(t *testing.T) {
	requireWhatKafkaConsumed(t, openReadOnly(t, sample(t, "kafka-4.4/broker")))
}

func TestBackupOfABrokerIsAWritableStore(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, openReadOnly(t, sample(t, "kafka-4.4/broker")).Backup(t.Context(), dir))
	s, err := store.Open(dir, nil)
	require.NoError(t, err)
	defer s.Close()
	requireWhatKafkaConsumed(t, s)
	for topic, end := range map[string]int64{"txn": 174, "trimmed": 173, "cleaned": 122} {
		table := openPartition(t, s, topic, 0)
		require.Equal(t, store.Config{KeepHistory: true}, table.Config())
		offset, err := table.Put(t.Context(), "new", nil)
		require.NoError(t, err)
		require.Equal(t, end, offset)
	}
	_, err = openPartition(t, s, "cleaned", 0).View(store.AtOffset(50))
	require.ErrorIs(t, err, store.ErrGap)
}

func TestWritingToABrokerIsRefused(t *testing.T) {
	dir := sample(t, "kafka-4.4/broker")
	empty := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(empty, "meta.properties"), nil, 0o600))
	for _, dir := range []string{dir, filepath.Join(dir, "txn-0"), empty} {
		_, err := store.Open(dir, nil)
		require.ErrorIs(t, err, store.ErrReadOnly)
		require.ErrorContains(t, err, "foldlog backup")
	}
	_, err := openPartition(t, openReadOnly(t, dir), "txn", 0).Put(t.Context(), "k", nil)
	require.ErrorIs(t, err, store.ErrReadOnly)
}

func TestOldFormatsAreRefusedByNameAndHideNoOtherTopic(t *testing.T) {
	d := newDisk(t)
	d.segment(0, plain(t, 0, "k=v"))
	require.NoError(t, os.CopyFS(d.root, os.DirFS(sample(t, "kafka-4.4/old-formats"))))
	s := openReadOnly(t, d.root)
	for magic := range 2 {
		_, err := s.Table(fmt.Sprint("magic", magic), nil)
		require.ErrorIs(t, err, errors.ErrUnsupported)
		require.ErrorContains(t, err, fmt.Sprint("magic ", magic))
	}
	require.Equal(t, state{"k": "v"}, stateOf(t, openPartition(t, s, "topic", 0)))
}
