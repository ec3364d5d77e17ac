package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/foldlog/foldlog/internal/test/kafkatest"
	"github.com/foldlog/foldlog/store"
)

// A broker is a process that speaks Kafka's protocol on loopback.
type broker interface {
	// start returns once the broker serves at address.
	start(ctx context.Context) error
	address() string
	// clean compacts a topic's closed segments, returns how long that took, and serves again.
	clean(ctx context.Context, topic string) (time.Duration, error)
	// discard returns once the topic's files are gone, and the broker takes no more of the machine.
	discard(ctx context.Context, topic string) error
}

// foldlogBroker is foldlog serve, in a new process for each trial.
type foldlogBroker struct {
	program, dir string

	listening string
	process   *os.Process // nil unless it serves
	exited    chan error
}

func buildFoldlog(ctx context.Context, dir string) (*foldlogBroker, error) {
	b := &foldlogBroker{program: filepath.Join(dir, "foldlog.exe"), dir: filepath.Join(dir, "foldlog")}
	root, err := output(exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", "github.com/foldlog/foldlog"))
	if err == nil {
		_, err = output(exec.CommandContext(ctx, "go", "build", "-C", root, "-o", b.program, "./cmd/foldlog"))
	}
	return b, err
}

func output(cmd *exec.Cmd) (string, error) {
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w", cmd, err)
	}
	return strings.TrimSpace(string(out)), nil
}

var servingLine = regexp.MustCompile(`serving .* on (127\.0\.0\.1:\d+)\n`)

func (b *foldlogBroker) start(ctx context.Context) error {
	notes, err := os.Create(b.dir + ".out")
	if err != nil {
		return err
	}
	defer notes.Close()
	cmd := exec.Command(b.program, "-d", b.dir, "serve", "--listen", "127.0.0.1:0")
	cmd.Stderr = notes
	if err := cmd.Start(); err != nil {
		return err
	}
	b.process, b.exited = cmd.Process, make(chan error, 1)
	go func() { b.exited <- cmd.Wait() }()
	return await(ctx, "foldlog serve", func() (bool, error) {
		said, err := os.ReadFile(notes.Name())
		if len(b.exited) > 0 {
			return false, errors.New("foldlog serve ended at once")
		}
		match := servingLine.FindSubmatch(said)
		if match != nil {
			b.listening = string(match[1])
		}
		return match != nil, err
	})
}

func (b *foldlogBroker) address() string { return b.listening }

func (b *foldlogBroker) stop() error {
	process := b.process
	b.process = nil
	if process == nil {
		return nil
	}
	if process.Signal(os.Interrupt) != nil {
		_ = process.Kill() // It fails only if the process has ended.
	}
	defer time.AfterFunc(brokerPatience, func() { _ = process.Kill() }).Stop()
	if err := <-b.exited; err != nil {
		said, _ := os.ReadFile(b.dir + ".out") // It only adds to the message.
		return fmt.Errorf("foldlog serve: %w\n%s", err, said)
	}
	return nil
}

func (b *foldlogBroker) clean(ctx context.Context, topic string) (time.Duration, error) {
	self, err := os.Executable()
	if err = errors.Join(err, b.stop()); err != nil {
		return 0, err
	}
	took, err := output(exec.CommandContext(ctx, self, "-suite", "kafka", "-dir", filepath.Dir(b.dir), "-compact", filepath.Join(b.dir, topic)))
	if err == nil {
		err = b.start(ctx)
	}
	if err != nil {
		return 0, err
	}
	return time.ParseDuration(took)
}

// compactHere times Compact, which also saves the key index, on the table at DIR/TOPIC.
func compactHere(path string) (string, error) {
	db, err := store.Open(filepath.Dir(path), &store.Options{CleanerThreads: 1, CleanerMemory: cleanerMemory})
	if err != nil {
		return "", err
	}
	table, err := db.Table(filepath.Base(path), nil)
	began := time.Now()
	if err == nil {
		err = table.Compact(context.Background())
	}
	took := time.Since(began)
	return took.String(), errors.Join(err, db.Close())
}

func (b *foldlogBroker) discard(context.Context, string) error {
	return errors.Join(b.stop(), os.RemoveAll(b.dir))
}

// kafkaBroker is one JVM for the whole run, so that it stays warm.
type kafkaBroker struct {
	cluster *kafkatest.Cluster
	dir     string
}

const cleanerMemory = 128 << 20

func launchKafka(dir string) (b *kafkaBroker, err error) {
	b = &kafkaBroker{dir: filepath.Join(dir, "kafka")}
	b.cluster, err = kafkatest.Launch(kafkatest.Options{FullJVM: true, Settings: []string{
		"log.dirs=" + filepath.ToSlash(b.dir), // on the same disk as foldlog's
		"log.cleaner.threads=1",
		fmt.Sprint("log.cleaner.dedupe.buffer.size=", cleanerMemory),
		"log.flush.scheduler.interval.ms=100", // By default nothing looks at flush.ms on a timer.
		// The rest shorten waits that are not timed.
		"log.initial.task.delay.ms=0",
		"log.cleaner.backoff.ms=500",
		"log.segment.delete.delay.ms=1000",
	}})
	return b, err
}

func (b *kafkaBroker) start(context.Context) error { return nil }
func (b *kafkaBroker) address() string             { return b.cluster.Bootstrap() }

// cleaningLines are the first and last that Kafka logs of a cleaning. Each starts with the JVM's
// age in milliseconds.
var cleaningLines = regexp.MustCompile(`(?m)^(\d+) .*Beginning cleaning of log (?s:.*?)^(\d+) .*\s+Log cleaner thread 0 cleaned log `)

func (b *kafkaBroker) clean(ctx context.Context, topic string) (time.Duration, error) {
	seen := len(b.cluster.Output(1))
	err := withClient(ctx, b, func(c *client) error {
		r, err := ask[*kmsg.IncrementalAlterConfigsResponse](c, &kmsg.IncrementalAlterConfigsRequest{
			Version: 1, Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
				ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic,
				Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: dirtyRatio, Value: new("0.5")}},
			}},
		})
		for _, resource := range r.Resources {
			err = errors.Join(err, refusal(resource.ErrorCode, resource.ErrorMessage))
		}
		return err
	})
	if err != nil {
		return 0, err
	}
	var match []string
	if err := await(ctx, "Kafka's cleaner", func() (bool, error) {
		match = cleaningLines.FindStringSubmatch(b.cluster.Output(1)[seen:])
		return match != nil, nil
	}); err != nil {
		return 0, err
	}
	began, beganErr := time.ParseDuration(match[1] + "ms")
	ended, endedErr := time.ParseDuration(match[2] + "ms")
	return ended - began, errors.Join(beganErr, endedErr)
}

func (b *kafkaBroker) discard(ctx context.Context, topic string) error {
	err := withClient(ctx, b, func(c *client) error {
		r, err := ask[*kmsg.DeleteTopicsResponse](c, &kmsg.DeleteTopicsRequest{
			Version: 5, TimeoutMillis: int32(brokerPatience.Milliseconds()), TopicNames: []string{topic},
		})
		for _, t := range r.Topics {
			err = errors.Join(err, refusal(t.ErrorCode, t.ErrorMessage))
		}
		return err
	})
	if err != nil {
		return err
	}
	return await(ctx, "Kafka to delete the topic's files", func() (bool, error) {
		entries, err := os.ReadDir(b.dir)
		for _, entry := range entries {
			if strings.HasPrefix(entry.Name(), topic+"-0") {
				return false, err
			}
		}
		return true, err
	})
}
