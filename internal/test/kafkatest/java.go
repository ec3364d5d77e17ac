package kafkatest

import (
	"bytes"
	"context"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// The classes of Kafka's command-line tools, for Command and Run.
const (
	Topics        = "org.apache.kafka.tools.TopicCommand"
	Configs       = "org.apache.kafka.tools.ConfigCommand"
	Produce       = "org.apache.kafka.tools.ConsoleProducer"
	Consume       = "org.apache.kafka.tools.consumer.ConsoleConsumer"
	Offsets       = "org.apache.kafka.tools.GetOffsetShell"
	Dump          = "org.apache.kafka.tools.DumpLogSegments"
	LogDirs       = "org.apache.kafka.tools.LogDirsCommand"
	DeleteRecords = "org.apache.kafka.tools.DeleteRecordsCommand"
)

// patience bounds every wait for a JVM. It is long because tests share their machine.
const patience = 3 * time.Minute

var (
	// lightJVM starts fast and spends little on compiling and collecting.
	lightJVM = []string{"-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"}
	// fullJVM has the heap and collector that Kafka's own start script asks for.
	fullJVM = []string{"-Xms1g", "-Xmx1g", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20"}
)

// java returns a JVM, not yet started, with Kafka on its class path. It logs to standard error.
func java(ctx context.Context, flags []string, logLevel string, args ...string) (*exec.Cmd, error) {
	dir, err := jars()
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, "java", slices.Concat(flags, []string{
		"-cp", filepath.Join(dir, "*"),
		"-Dfile.encoding=UTF-8", "-Dstdout.encoding=UTF-8",
		"-Dorg.slf4j.simpleLogger.showDateTime=true",
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=" + logLevel,
	}, args)...)
	dieWithParent(cmd)
	return cmd, nil
}

// Command returns a command, not yet started, that runs a class or a .java file with Kafka on the
// class path. It is killed when the test ends, or after three minutes.
func Command(tb testing.TB, class string, args ...string) *exec.Cmd {
	tb.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	tb.Cleanup(cancel)
	cmd, err := java(ctx, lightJVM, "warn", append([]string{class}, args...)...)
	if err != nil {
		tb.Fatal(err)
	}
	return cmd
}

// Run runs Command to its end and returns its standard output. It fails the test unless the exit status is 0.
func Run(tb testing.TB, stdin, class string, args ...string) string {
	tb.Helper()
	var stdout, stderr bytes.Buffer
	cmd := Command(tb, class, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	if err := cmd.Run(); err != nil {
		tb.Fatalf("%s %s: %v\n%s%s", class, strings.Join(args, " "), err, &stdout, &stderr)
	}
	return stdout.String()
}
