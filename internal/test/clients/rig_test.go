//go:build unix

package clients

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/foldlog/foldlog/internal/test/testutil"
)

const (
	// patience is for what must happen, on however loaded a machine.
	patience = 2 * time.Minute
	// fetched is where the Makefile puts the clients.
	fetched = "../../../bin/clients"
	roleVar = "FOLDLOG_TEST_AS"
)

// TestMain lets a test run this binary as one of the Go clients.
func TestMain(m *testing.M) {
	switch role := os.Getenv(roleVar); role {
	case "":
		os.Exit(m.Run())
	default:
		runGoClient(role, os.Args[1])
	}
}

func foldlog(args ...string) []string { return append([]string{"../../../bin/foldlog"}, args...) }

// self is a command line that runs this binary in a role.
func self(role string, args ...string) []string {
	return append([]string{"env", roleVar + "=" + role, os.Args[0]}, args...)
}

// java is a command line with Kafka's jars, and the classes in dirs, on the class path.
func java(class string, dirs ...string) []string {
	return []string{
		"java", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
		"-cp", strings.Join(append(dirs, fetched+"/jars/*"), ":"), class,
	}
}

// compile returns the directory of the classes of a file in testdata.
func compile(t *testing.T, file string) string {
	dir := t.TempDir()
	run(t, "", []string{"javac", "-proc:none", "-cp", fetched + "/jars/*", "-d", dir, filepath.Join("testdata", file)})
	return dir
}

func start(t *testing.T, stdin string, command []string, args ...string) *testutil.Process {
	cmd := exec.Command(command[0], slices.Concat(command[1:], args)...)
	cmd.Env = append(os.Environ(), "PYTHONPATH="+fetched+"/python", "NODE_PATH="+fetched+"/node_modules")
	cmd.Stdin = strings.NewReader(stdin)
	return testutil.Start(t, cmd)
}

// run returns the standard output of a command that must succeed.
func run(t *testing.T, stdin string, command []string, args ...string) string {
	p := start(t, stdin, command, args...).Wait()
	require.True(t, p.Cmd.ProcessState.Success(), "%s\n%s", p.Cmd, &p.Stdout)
	return p.Stdout.String()
}

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(100 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "waited in vain for %s", what)
	}
}

// A node is 'foldlog serve' on loopback.
type node struct {
	t            *testing.T
	dir, address string
	flags        []string
	process      *testutil.Process
}

func serve(t *testing.T, flags ...string) *node {
	n := &node{t: t, dir: t.TempDir(), address: "127.0.0.1:0", flags: flags}
	n.start()
	return n
}

func (n *node) start() {
	n.process = start(n.t, "", foldlog("-d", n.dir, "serve", "--listen", n.address), n.flags...)
	serving := regexp.MustCompile(`serving .* on (\S+)\n`)
	await(n.t, "the server", func() bool { return serving.MatchString(n.process.Stderr.String()) })
	n.address = serving.FindStringSubmatch(n.process.Stderr.String())[1]
}

// crash kills the server, and starts it again at the same address.
func (n *node) crash() {
	n.process.Stop(syscall.SIGKILL)
	n.start()
}

func (n *node) foldlog(args ...string) string {
	return run(n.t, "", foldlog("-d", n.dir), args...)
}

// ask runs calls of an admin client that has no connection from before a crash.
func (n *node) ask(calls func(context.Context, *kadm.Client) error) {
	client, err := kgo.NewClient(kgo.SeedBrokers(n.address))
	require.NoError(n.t, err)
	defer client.Close()
	require.NoError(n.t, calls(n.t.Context(), kadm.NewClient(client)))
}

func (n *node) createTopic(name string, partitions int32) {
	n.ask(func(ctx context.Context, admin *kadm.Client) error {
		_, err := admin.CreateTopic(ctx, partitions, 1, nil, name)
		return err
	})
}

// tool is a command line for one of Kafka's tools.
func (n *node) tool(class string, args ...string) []string {
	return slices.Concat(java("org.apache.kafka.tools."+class), []string{"--bootstrap-server", n.address}, args)
}

// wave returns 40 lines, in order, that no other wave has.
func wave(number int) (lines []string) {
	for i := range 40 {
		lines = append(lines, fmt.Sprintf("%d-%02d", number, i))
	}
	return lines
}

func asInput(lines []string) string { return strings.Join(lines, "\n") + "\n" }
