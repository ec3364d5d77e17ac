//go:build kafka && unix

package kafka_test

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/test/kafkatest"
	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/fold"
	"github.com/foldlog/foldlog/store/kafka"
)

// shell runs a script in dir, with the foldlog command, and returns all its output.
func shell(t *testing.T, dir, script string) (string, error) {
	program, err := os.Executable()
	require.NoError(t, err)
	bin := t.TempDir()
	require.NoError(t, os.Symlink(program, filepath.Join(bin, "foldlog")))
	cmd := exec.CommandContext(testContext(t), "sh", "-ec", script)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "PATH="+bin+":"+os.Getenv("PATH"))
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func TestKafkaMoveAsDocumented(t *testing.T) {
	page, err := os.ReadFile(filepath.Join(testutil.Root(), "docs", "scaling.md"))
	require.NoError(t, err)
	script := regexp.MustCompile("(?s)## Move an embedded store.*?```sh\n(.*?)```").FindSubmatch(page)
	require.NotNil(t, script)

	dir := t.TempDir()
	old, err := store.Open(filepath.Join(dir, "data"), nil)
	require.NoError(t, err)
	defer old.Close()
	events := openTable(t, old, "events", &store.Config{KeepHistory: true, FlushInterval: time.Second, Compression: "lz4"})
	orders := openTable(t, old, "orders", &store.Config{TombstoneRetention: time.Hour})
	var b store.Batch
	for i := range 30 {
		b.Add(store.Record{
			Key: fmt.Sprint(i % 3), Value: []byte{byte(i), 0xff}, Deleted: i == 29,
			Time: time.UnixMilli(int64(i + 1)), Headers: []store.Header{{Key: "h", Value: []byte("x")}},
		})
	}
	for _, table := range []*store.Table{events, orders} {
		_, err := table.Write(t.Context(), &b)
		require.NoError(t, err)
	}
	counts := fold.Projection{Name: "count", Source: events, Target: openTable(t, old, "counts", nil), Apply: countEvent}
	require.NoError(t, counts.CatchUp(t.Context()))

	output, err := shell(t, dir, "BROKERS="+shared.Get(t).Bootstrap()+"\n"+string(script[1]))
	require.NoError(t, err, output)

	moved := openIn(t, filepath.Join(dir, "replica"), kafka.Options{})
	records := func(table *store.Table) (all []store.Record) {
		for key := range 3 {
			for r, err := range table.History(fmt.Sprint(key), 0) {
				require.NoError(t, err)
				r.Offset = 0
				all = append(all, r)
			}
		}
		return all
	}
	for name, table := range map[string]*store.Table{"events": events, "orders": orders} {
		want, got := table.Config(), openTable(t, moved, name, nil)
		want.FlushInterval = 0
		assert.Equal(t, want.Properties(), got.Config().Properties())
		assert.Len(t, records(got), 30)
		assert.Equal(t, records(table), records(got))
	}
	want := pairs(t, counts.Target.Scan(""))
	rebuilt := fold.Projection{Name: "count", Source: openTable(t, moved, "events", nil), Target: openTable(t, moved, "counts", nil), Apply: countEvent}
	require.NoError(t, rebuilt.CatchUp(t.Context()))
	assert.Equal(t, want, pairs(t, rebuilt.Target.Scan("")))
}

// login writes client.properties for the SASL user.
func login(t *testing.T, dir, password string) {
	text := fmt.Sprintf("security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.jaas.config="+
		"org.apache.kafka.common.security.plain.PlainLoginModule required \\\n  username=%q password=%q;\n", kafkatest.User, password)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "client.properties"), []byte(text), 0o600))
}

func TestKafkaDeniedAccessIsNotAMissingTopic(t *testing.T) {
	name, dir := newName(t), t.TempDir()
	put(t, openTable(t, openIn(t, t.TempDir(), kafka.Options{Brokers: strict.Get(t).Brokers()}), name, nil), "k", "v")
	login(t, dir, kafkatest.Password)
	for _, args := range []string{
		"get TABLE k", "scan TABLE", "stat TABLE", "export TABLE", "config TABLE", "config TABLE retention.ms=1h", "compact TABLE",
		"drop TABLE --yes", "--take-over put TABLE k v", "--take-over delete TABLE k",
	} {
		output, err := shell(t, dir, "foldlog --command-config client.properties --brokers "+
			strict.Get(t).SASLBrokers()[0]+" "+strings.ReplaceAll(args, "TABLE", name))
		assert.EqualError(t, err, "exit status 1", args)
		assert.Contains(t, output, "denies this user access", args)
	}
}

func TestKafkaCommandsWorkOnACluster(t *testing.T) {
	name, dir := newName(t), t.TempDir()
	app := openIn(t, t.TempDir(), kafka.Options{Partitions: 3})
	const key = "order/7"
	owner, err := app.Partition(name, kafka.PartitionOf(key, 3), nil)
	require.NoError(t, err)
	put(t, owner, key, "new")
	foldlog := func(status int, args string) string {
		t.Helper()
		output, err := shell(t, dir, "foldlog --command-config client.properties --brokers "+
			strings.Join(shared.Get(t).SASLBrokers(), ",")+" "+strings.ReplaceAll(args, "TABLE", name))
		if status == 0 {
			require.NoError(t, err, output)
		} else {
			require.EqualError(t, err, fmt.Sprint("exit status ", status), output)
		}
		return output
	}
	login(t, dir, "wrong")
	assert.Contains(t, foldlog(1, "get TABLE "+key), "refused the login")
	login(t, dir, kafkatest.Password)
	assert.Equal(t, "new", foldlog(0, "get TABLE "+key))
	assert.Empty(t, foldlog(0, fmt.Sprint("scan TABLE --partition ", (kafka.PartitionOf(key, 3)+1)%3)))
	assert.Contains(t, foldlog(0, "config TABLE delete.retention.ms=2h"), `"delete.retention.ms":"7200000"`)
	assert.Equal(t, 3, strings.Count(foldlog(0, "stat"), "\n"), "the three partitions of the one topic that the replica has")
	foldlog(3, "get TABLE.missing k")
	put(t, owner, key, "still ours")

	foldlog(4, "--take-over put TABLE "+key+" paid --expect absent")
	foldlog(0, "--take-over put TABLE "+key+" paid")
	_, err = owner.Put(t.Context(), key, nil)
	require.ErrorIs(t, err, kafka.ErrFenced)
	require.NoError(t, kafka.CatchUp(t.Context(), owner))
	assert.Equal(t, []string{key + "=paid"}, pairs(t, owner.Scan("")))

	require.NoError(t, os.WriteFile(filepath.Join(dir, "rows.csv"), []byte("id,born\na,2001-01-01\nb,1969-01-01\n"), 0o600))
	assert.Contains(t, foldlog(1, "--take-over import TABLE rows.csv --key id --time born"), "before 1970")
	foldlog(3, "get TABLE a")
	foldlog(0, "drop TABLE --yes")
	foldlog(3, "get TABLE "+key)
}

func TestKafkaOrdersStandbyTakesOver(t *testing.T) {
	program := filepath.Join(t.TempDir(), "orders")
	output, err := exec.Command("go", "build", "-o", program, filepath.Join(testutil.Root(), "examples", "orders")).CombinedOutput()
	require.NoError(t, err, string(output))
	start := func() (url string) {
		cmd := exec.Command(program, "--brokers", shared.Get(t).Bootstrap(), "--dir", t.TempDir(), "--port", "0")
		cmd.Stderr = os.Stderr
		stdout, err := cmd.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		t.Cleanup((&player{Cmd: cmd}).kill)
		line, err := bufio.NewReader(stdout).ReadString('\n')
		require.NoError(t, err)
		return strings.TrimSpace(strings.TrimPrefix(line, "listening on ")) + "/orders/standby-"
	}
	call := func(method, url, etag string) (status int, newETag string) {
		req, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(`{"customer":"acme"}`))
		require.NoError(t, err)
		req.Header.Set("If-Match", etag)
		resp, err := http.DefaultClient.Do(req)
		require.NoError(t, err)
		defer resp.Body.Close()
		_, _ = io.Copy(io.Discard, resp.Body)
		return resp.StatusCode, resp.Header.Get("ETag")
	}
	shows := func(url, etag string) {
		eventually(t, func() bool {
			_, got := call(http.MethodGet, url, "")
			return got == etag
		})
	}
	primary, standby := start(), start()
	status, created := call(http.MethodPut, primary+"7", "")
	require.Equal(t, http.StatusCreated, status)
	shows(standby+"7", created)
	status, updated := call(http.MethodPut, standby+"7", created)
	require.Equal(t, http.StatusOK, status)
	status, _ = call(http.MethodPut, primary+"8", "")
	assert.Equal(t, http.StatusServiceUnavailable, status)
	shows(primary+"7", updated)
}
