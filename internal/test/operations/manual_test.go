package operations

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/admin"
)

func TestTheManualsCommandsDoWhatItSays(t *testing.T) { walkThroughManual(t, inDirectory(t)) }

// A walk runs the shell commands of docs/operations.md in their order, with its places moved into the test's.
type walk struct {
	*testing.T
	at       site
	root     string
	env      []string
	commands []string
	time     string // It stands in for the manual's.
}

func newWalk(t *testing.T, at site) *walk {
	for _, program := range []string{"sh", "tar", "gzip", "cp"} {
		if _, err := exec.LookPath(program); err != nil {
			t.Skipf("the manual's commands need %s", program)
		}
	}
	manual, err := os.ReadFile(filepath.Join(testutil.Root(), "docs", "operations.md"))
	require.NoError(t, err)
	w := &walk{T: t, at: at, root: t.TempDir()}
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)\n```").FindAllStringSubmatch(string(manual), -1) {
		w.commands = append(w.commands, strings.Split(block[1], "\n")...)
	}
	bin := t.TempDir()
	require.NoError(t, os.Symlink(self(t), filepath.Join(bin, "foldlog")))
	w.env = append(at.environment("command"), "PATH="+bin+string(os.PathListSeparator)+os.Getenv("PATH"), "FOLDLOG_DIR="+w.path("standby"))
	return w
}

func (w *walk) path(name string) string { return filepath.Join(w.root, name) }

// start starts the next command, which must contain some text.
func (w *walk) start(text string) *testutil.Process {
	w.Helper()
	require.NotEmpty(w, w.commands)
	line := w.commands[0]
	w.commands = w.commands[1:]
	require.Contains(w, line, text)
	line = strings.NewReplacer("/var/lib", w.root, "/mnt", w.root, "s3://backups/shop", w.at.url, "2026-03-01T09:30:00Z", w.time).Replace(line)
	if strings.Contains(line, "# until Ctrl-C") {
		line = "exec " + line
	}
	return start(w.T, w.env, "sh", "-c", line)
}

func (w *walk) run(text string) string {
	w.Helper()
	return w.start(text).RequireStatus(0).Stdout.String()
}

// application opens a store and serves its socket until the function that it returns is called.
func (w *walk) application(name string) (*store.Store, func()) {
	db, err := store.Open(w.path(name), nil)
	require.NoError(w, err)
	served := make(chan struct{})
	go func() {
		defer close(served)
		assert.NoError(w, admin.Serve(context.Background(), db))
	}()
	stop := func() {
		assert.NoError(w, db.Close())
		<-served
	}
	w.Cleanup(stop)
	await(w, "the socket", func() bool {
		_, err := os.Lstat(filepath.Join(w.path(name), "foldlog.sock"))
		return err == nil
	})
	return db, stop
}

func (w *walk) put(db *store.Store, name, key, value string) {
	table, err := db.Table(name, nil)
	require.NoError(w, err)
	_, err = table.Put(w.Context(), key, []byte(value))
	require.NoError(w, err)
}

func (w *walk) order(dir string) string {
	return w.at.run(w, "-d", w.path(dir), "get", "orders", "order/7")
}

func (w *walk) awaitArchived(value string) {
	await(w, "a shipment of "+value, func() bool {
		dir := filepath.Join(w.TempDir(), "restored")
		p := w.at.start(w, "restore", w.at.url, dir)
		p.Wait()
		return p.Cmd.ProcessState.Success() && w.at.run(w, "-d", dir, "get", "orders", "order/7") == value
	})
}

func walkThroughManual(t *testing.T, at site) {
	w := newWalk(t, at)
	db, stopShop := w.application("shop")
	w.put(db, "orders", "order/7", "placed")
	w.put(db, "orders", "order/7", "paid")

	// Change a running store
	require.Contains(t, w.run("config orders"), `"segment.bytes":"134217728"`)
	require.Equal(t, "0\n", w.run("put flags"))
	require.Contains(t, w.run("compact orders"), `"records_before":2,"records_after":1`)

	// Back up
	require.Contains(t, w.run("backup /mnt"), `"records":2`)
	w.run("backup -")

	// Archive continuously
	archiver := w.start("archive s3://")
	w.put(db, "orders", "order/7", "packed")
	w.awaitArchived("packed")
	require.Contains(t, w.run("--once"), `"shipment":1`)
	w.time = time.Now().Format(time.RFC3339Nano)
	time.Sleep(2 * time.Millisecond)
	w.put(db, "orders", "order/7", "shipped")
	require.NotContains(t, archiver.Interrupt().Stderr.String(), "reading the store's files")
	stopShop()

	// Restore
	for _, way := range []struct{ text, order string }{
		{"cp -R", "paid"}, {"restore -", "paid"}, {"tar -x", "paid"}, {"--at", "packed"}, {"restore s3://", "shipped"},
	} {
		require.NoError(t, os.RemoveAll(w.path("shop")))
		w.run(way.text)
		require.Equal(t, way.order, w.order("shop"), way.text)
	}
	tooEarly := at.start(t, "restore", at.url, w.path("none"), "--at", "2000-01-01").RequireStatus(3)
	require.Contains(t, tooEarly.Stderr.String(), "it has shipments 1 to")

	// The restored store goes on shipping, and gets a standby.
	db, _ = w.application("shop")
	archiver = at.start(t, "-d", w.path("shop"), "archive", at.url, "--every", "50ms")
	standby := w.start("--follow").AwaitNote("level")
	require.Equal(t, "off", w.run("get flags"))
	w.put(db, "orders", "order/7", "delivered")
	await(t, "the standby", func() bool { return w.order("standby") == "delivered" })

	// Take over
	require.Contains(t, standby.Interrupt().Stdout.String(), `"shipment":`)
	promoted, _ := w.application("standby")
	w.put(promoted, "orders", "order/7", "returned")
	successor := w.start("-d /var/lib/standby archive")
	w.awaitArchived("returned")
	w.put(db, "orders", "order/7", "too late")
	require.Contains(t, archiver.RequireStatus(4).Stderr.String(), "a standby has taken it over")
	successor.Interrupt()

	// Erasure
	w.put(promoted, "users", "ann", "a secret")
	w.run("--erase")
	require.Contains(t, w.run("compact users"), `"records_after":1`)
	require.Empty(t, w.commands)
}
