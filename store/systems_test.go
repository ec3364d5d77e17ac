package store_test

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/store"
)

// These tests use real files, because it is Windows' rules for them that are in question.

// openTable opens a store and a table in it, and closes the store with the test.
func openTable(t *testing.T, dir, name string, opts *store.Options) (*store.Store, *store.Table) {
	db, err := store.Open(dir, opts)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	table, err := db.Table(name, nil)
	require.NoError(t, err)
	return db, table
}

// filesWith returns the files below dir that hold text, as far as they can be opened.
func filesWith(t *testing.T, dir, text string) (files []string) {
	require.NoError(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if data, _ := os.ReadFile(path); strings.Contains(string(data), text) {
			files = append(files, filepath.Base(path))
		}
		return err
	}))
	return files
}

func TestTablesMayBeNamedLikeWindowsDevices(t *testing.T) {
	for _, name := range []string{"aux.events", "con.log", "NUL", "com1."} {
		dir, copied := t.TempDir(), t.TempDir()
		db, table := openTable(t, dir, name, nil)
		_, err := table.Put(background, "k", []byte("v"))
		require.NoError(t, err)
		require.NoError(t, table.Compact(background))
		require.NoError(t, db.Backup(background, copied))
		require.NoError(t, db.Drop(name))
		_, table = openTable(t, copied, name, nil)
		require.Equal(t, map[string]string{"k": "v"}, valuesOf(t, table.Scan("")))
	}
}

func TestIdleReaderHoldsNoWriterBack(t *testing.T) {
	dir := t.TempDir()
	db, table := openTable(t, dir, "t", nil)
	for _, key := range []string{"gone", "kept"} {
		_, err := table.Put(background, key, []byte("value of "+key))
		require.NoError(t, err)
		require.NoError(t, table.Compact(background))
	}
	reader, followed := openTable(t, dir, "t", &store.Options{ReadOnly: true})
	require.Len(t, valuesOf(t, followed.Scan("")), 2)
	view, err := followed.View(store.Newest())
	require.NoError(t, err)
	defer view.Close()

	_, err = table.Delete(background, "gone")
	require.NoError(t, err)
	require.NoError(t, table.Compact(background))
	for _, file := range filesWith(t, dir, "value of gone") {
		require.Contains(t, file, "scratch", "only the reader's own hold may keep the value")
	}
	require.NoError(t, db.Drop("t"))
	table, err = db.Table("t", nil)
	require.NoError(t, err)
	_, err = table.Put(background, "new", []byte("v"))
	require.NoError(t, err)

	require.Equal(t, map[string]string{"gone": "value of gone", "kept": "value of kept"}, valuesOf(t, view.Scan("")))
	require.NoError(t, errors.Join(view.Close(), reader.Close()))
	require.Empty(t, filesWith(t, dir, "value of"))
	require.Equal(t, map[string]string{"new": "v"}, valuesOf(t, table.Scan("")))
}

func TestReadersKeepWorkingBesideAWriterThatCompacts(t *testing.T) {
	const writes = 8
	dir, copies := t.TempDir(), t.TempDir()
	_, table := openTable(t, dir, "t", nil)
	_, err := table.Put(background, "k", []byte("0"))
	require.NoError(t, err)
	reader, followed := openTable(t, dir, "t", &store.Options{ReadOnly: true})

	ctx, cancel := context.WithCancel(t.Context())
	var readers sync.WaitGroup
	defer readers.Wait()
	defer cancel()
	repeat := func(read func(round int) error) {
		for round := 0; ctx.Err() == nil && assert.NoError(t, read(round)); round++ {
			time.Sleep(10 * time.Millisecond)
		}
	}
	readers.Go(func() {
		repeat(func(int) error {
			_, err := followed.Get("k")
			return err
		})
	})
	readers.Go(func() {
		repeat(func(round int) error { return reader.Backup(background, filepath.Join(copies, strconv.Itoa(round))) })
	})
	readers.Go(func() {
		for i := 1; i <= writes; i++ {
			_, err := table.Put(background, "k", []byte(strconv.Itoa(i)))
			if !assert.NoError(t, errors.Join(err, table.Compact(background))) {
				cancel()
				return
			}
		}
		_, err := table.Put(background, "end", nil)
		if !assert.NoError(t, err) {
			cancel()
		}
	})
	last := ""
	for event, err := range followed.Subscribe(ctx, "", store.Oldest()) {
		require.NoError(t, err)
		if event.Key == "end" {
			break
		}
		if event.Kind == store.KindPut {
			last = string(event.Value)
		}
	}
	require.Equal(t, strconv.Itoa(writes), last)
}
