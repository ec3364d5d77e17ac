package store_test

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/store"
)

func TestALackOfDescriptorsEndsWithNoReopening(t *testing.T) {
	calls := map[string]func(*rig) error{
		"roll": func(r *rig) error {
			_, err := r.Put(background, "k", make([]byte, 900))
			return err
		},
		"compact":   func(r *rig) error { return r.Compact(background) },
		"trim":      func(r *rig) error { return r.TrimBefore(background, r.Stats().EndOffset) },
		"configure": func(r *rig) error { return r.Configure(store.Config{KeepHistory: true}) },
		"drop":      func(r *rig) error { return r.db.Drop("other") },
		"create": func(r *rig) error {
			_, err := r.db.Table("new", nil)
			return err
		},
		"backup": func(r *rig) error {
			return errors.Join(r.disk.RemoveAll("/backup"), r.db.Backup(background, "/backup"))
		},
	}
	for name, call := range calls {
		t.Run(name, func(t *testing.T) {
			for granted, denied := 0, true; denied; granted++ {
				r := newRig(t, store.Config{SegmentBytes: 1024}, store.Options{ExtraDirs: []string{"/disk"}})
				machine{t, r.disk}.put(r.db, "other", "k", "v")
				moveCursors(t, r.Table, 1, 1)
				for i := range 8 {
					r.put(fmt.Sprint(i%3), strings.Repeat("v", 300))
				}
				asked := 0
				r.process.Intercept(func(op simfs.Op) simfs.Fault {
					if op.Kind.NeedsDescriptor() {
						asked++
					}
					if asked > granted {
						return simfs.Lack
					}
					return simfs.Proceed
				})
				err := call(r)
				r.process.Intercept(nil)
				denied = asked > granted
				require.Positive(t, asked)
				if err != nil {
					require.ErrorIs(t, err, simfs.ErrNoDescriptor)
					require.NotErrorIs(t, err, store.ErrOutcomeUnknown)
					require.NotErrorIs(t, err, store.ErrCorrupt)
					require.NoError(t, call(r), "after %d were granted", granted)
				}
				r.put("k", "v")
				r.checkOnce()
				require.NoError(t, r.Stats().Err)
			}
		})
	}
}

// hookedLogger calls a function for each line.
type hookedLogger struct {
	hclog.Logger
	hook func(message string)
}

func (l hookedLogger) Debug(message string, _ ...any) { l.hook(message) }
func (l hookedLogger) Info(message string, _ ...any)  { l.hook(message) }
func (l hookedLogger) Warn(message string, _ ...any)  { l.hook(message) }
func (l hookedLogger) Error(message string, _ ...any) { l.hook(message) }
func (l hookedLogger) With(...any) hclog.Logger       { return l }

func TestALoggerMayUseTheTableThatLogs(t *testing.T) {
	var target atomic.Pointer[rig]
	outcomes := make(chan error, 100)
	r := newRig(t, store.Config{RetentionTime: time.Hour}, store.Options{Logger: hookedLogger{hclog.NewNullLogger(), func(message string) {
		r := target.Load()
		table, err := r.db.Table("t", nil)
		if err == nil {
			_, err = table.Put(background, message, nil)
		}
		outcomes <- errors.Join(err, r.Sync(), r.Stats().Err)
	}}})
	target.Store(r)
	for _, logs := range []func(){
		func() { r.putAt("k", "v", r.now().Add(-2*time.Hour)) },
		func() { require.NoError(t, r.TrimBefore(background, 1)) },
		r.compact,
	} {
		logs()
		require.NoError(t, <-outcomes)
	}
	require.Len(t, r.state(), 3)
}

func TestALoggerThatIsStuckStopsNoWriteAndNoClose(t *testing.T) {
	release := make(chan struct{})
	defer close(release)
	r := newRig(t, store.Config{RetentionTime: time.Hour}, store.Options{Logger: hookedLogger{hclog.NewNullLogger(), func(string) { <-release }}})
	r.putAt("k", "v", r.now().Add(-2*time.Hour))
	r.checkOnce()
	r.put("k", "v")
	require.NoError(t, r.db.Close())
}
