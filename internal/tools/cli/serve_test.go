package cli

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/kafka/group"
)

// Every address is a literal, so nothing is looked up, and nothing listens.
func TestOnlyLoopbackIsAllowedByDefault(t *testing.T) {
	for listen, loopback := range map[string]bool{
		"127.0.0.1:9092": true, "127.8.9.10:0": true, "[::1]:9092": true, "[::ffff:127.0.0.1]:9092": true,
		"": false, ":9092": false, "0.0.0.0:9092": false, "[::]:9092": false, "192.0.2.1:9092": false, "[2001:db8::1]:9092": false,
	} {
		_, err := listenAddress(listen, false)
		if loopback {
			assert.NoError(t, err, listen)
		} else {
			assert.ErrorContains(t, err, "--allow-remote", listen)
		}
		_, err = listenAddress(listen, true)
		assert.NoError(t, err, listen)
	}
}

func TestStatShowsEachGroupsLag(t *testing.T) {
	dir := t.TempDir()
	for _, key := range []string{"a", "b", "c"} {
		foldlog(t, dir, "", "put", "orders", key, "v")
	}
	m, err := manager.Open(dir, manager.Options{})
	require.NoError(t, err)
	entries, err := m.Entries()
	require.NoError(t, err)
	commit := []group.Commit{{Topic: "orders", Table: entries[0].ID, Offset: 1}}
	require.NoError(t, group.New(m, hclog.NewNullLogger()).Commit(group.Caller{}, "billing", group.Identity{Generation: -1}, commit))
	require.NoError(t, m.Close())

	const want = `"groups":[{"group":"billing","offset":1,"lag":2}]`
	assert.Contains(t, foldlog(t, dir, "", "stat"), want)
	assert.Contains(t, foldlog(t, dir, "", "stat", "orders"), want)
	assert.Equal(t, 1, strings.Count(foldlog(t, dir, "", "stat"), "\n"), "the table of groups is no user's")
	var screen bytes.Buffer
	c := newConsole(nil, &screen, &screen)
	c.outTerminal = true
	require.Equal(t, exitDone, run(t.Context(), c, []string{"-d", dir, "stat"}))
	assert.Regexp(t, `GROUP +TABLE +COMMITTED +LAG\nbilling +orders +1 +2\n`, screen.String())

	// Every way to copy or to mend a store keeps the commits.
	copied, streamed := t.TempDir(), t.TempDir()
	foldlog(t, dir, "", "backup", copied)
	foldlog(t, streamed, foldlog(t, dir, "", "backup", "-"), "restore", "-", streamed)
	require.NoError(t, os.Remove(filepath.Join(dir, manifest.File)))
	foldlog(t, dir, "", "repair")
	for _, dir := range []string{dir, copied, streamed} {
		foldlog(t, dir, "", "verify")
		assert.Contains(t, foldlog(t, dir, "", "stat"), want)
	}

	foldlog(t, dir, "", "drop", "orders", "--yes")
	foldlog(t, dir, "", "put", "orders", "a", "v")
	assert.NotContains(t, foldlog(t, dir, "", "stat"), "billing")
}
