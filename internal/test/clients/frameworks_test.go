//go:build unix

package clients

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// workerProperties are those that a distributed worker needs on any single broker.
const workerProperties = `bootstrap.servers=%s
listeners=http://%s
rest.advertised.host.name=127.0.0.1
group.id=connect
key.converter=org.apache.kafka.connect.json.JsonConverter
value.converter=org.apache.kafka.connect.json.JsonConverter
config.storage.topic=connect-configs
offset.storage.topic=connect-offsets
status.storage.topic=connect-status
config.storage.replication.factor=1
offset.storage.replication.factor=1
status.storage.replication.factor=1
`

func TestConnectKeepsItsStateAndRunsASourceAndASink(t *testing.T) {
	t.Parallel()
	n, dir := serve(t), t.TempDir()
	free, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, free.Close())
	properties, in, out := filepath.Join(dir, "worker.properties"), filepath.Join(dir, "in"), filepath.Join(dir, "out")
	require.NoError(t, os.WriteFile(properties, fmt.Appendf(nil, workerProperties, n.address, free.Addr()), 0o600))
	command := append(java("org.apache.kafka.connect.cli.ConnectDistributed", compile(t, "Lines.java")), properties)
	pass := func(lines []string) {
		require.NoError(t, os.WriteFile(in+".new", []byte(asInput(lines)), 0o600))
		require.NoError(t, os.Rename(in+".new", in))
	}
	expect := func(lines []string) {
		var got []byte
		await(t, "the sink", func() bool {
			got, _ = os.ReadFile(out) // It may not be there yet.
			return len(got) >= len(asInput(lines))
		})
		require.Equal(t, asInput(lines), string(got))
	}

	pass(wave(0))
	worker := start(t, "", command)
	for _, connector := range []string{
		fmt.Sprintf(`{"name":"source","config":{"connector.class":"Lines$Source","file":%q}}`, in),
		fmt.Sprintf(`{"name":"sink","config":{"connector.class":"Lines$Sink","topics":"t","file":%q}}`, out),
	} {
		await(t, "the worker", func() bool {
			require.True(t, worker.Running())
			response, err := http.Post(fmt.Sprintf("http://%s/connectors", free.Addr()), "application/json", strings.NewReader(connector))
			return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusCreated
		})
	}
	expect(wave(0))
	assert.Contains(t, n.foldlog("get", "connect-configs", "connector-source"), "Lines$Source")
	assert.Contains(t, n.foldlog("get", "connect-status", "status-task-sink-0"), "RUNNING")

	// A new worker has only foldlog to tell it what to run, and from where.
	worker.Stop(syscall.SIGTERM)
	assert.Regexp(t, `next\W+40`, n.foldlog("scan", "connect-offsets"))
	n.crash()
	both := slices.Concat(wave(0), wave(1))
	pass(both)
	start(t, "", command)
	expect(both)
}

func TestStreamsCountsWordsAndRestoresItsState(t *testing.T) {
	t.Parallel()
	n := serve(t)
	n.createTopic("t", 2)
	n.createTopic("counts", 1)
	command := append(java("WordCount", compile(t, "WordCount.java")), n.address)
	counted := func(word string) string {
		return start(t, "", foldlog("-d", n.dir, "get", "counts", word)).Wait().Stdout.String()
	}
	for round := 1; round <= 2; round++ {
		run(t, "to be or not to be\nbe quick\n", n.kcat().produce)
		app := start(t, "", command, t.TempDir()) // With no local state, it must restore from the changelog.
		await(t, "the counts", func() bool {
			require.True(t, app.Running())
			return counted("quick") == fmt.Sprint(round) && counted("be") == fmt.Sprint(3*round) && counted("to") == fmt.Sprint(2*round)
		})
		purged := regexp.MustCompile(`-repartition".*"start_offset":[1-9]`)
		await(t, "a purge", func() bool { return purged.MatchString(n.foldlog("stat")) })
		app.Stop(syscall.SIGTERM)
		n.crash()
	}
}
