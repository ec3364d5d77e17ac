package kafkatest

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"runtime"
	"syscall"
	"time"
)

const clusterID = "a2Fma2F0ZXN0LWNsdXN0ZQ"

// A node is one JVM, both broker and controller.
type node struct {
	id                      int
	dir                     string // its partitions; its settings and output lie beside it
	plain, controller, sasl string // addresses
	flags                   []string

	process *os.Process   // nil until first started
	exited  chan struct{} // closed once process has ended
}

func (n *node) settingsFile() string { return n.dir + ".properties" }
func (n *node) outputFile() string   { return n.dir + ".out" }

func (n *node) format(features []string) error {
	args := []string{"kafka.tools.StorageTool", "format", "--cluster-id", clusterID, "--config", n.settingsFile()}
	for _, feature := range features {
		args = append(args, "--feature", feature)
	}
	cmd, err := java(context.Background(), lightJVM, "warn", args...)
	if err != nil {
		return err
	}
	if said, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("formatting node %d: %w\n%s", n.id, err, said)
	}
	return nil
}

func (n *node) running() bool {
	select {
	case <-n.exited:
		return false
	default:
		return n.process != nil
	}
}

// start returns once the node serves, which takes a majority of the cluster to be up.
func (n *node) start() error {
	if n.running() {
		return nil
	}
	if err := n.spawn(); err != nil {
		return err
	}
	for deadline := time.Now().Add(patience); n.running() && time.Now().Before(deadline); {
		if bytes.Contains(n.output(), []byte("Kafka Server started")) {
			return nil
		}
		time.Sleep(100 * time.Millisecond)
	}
	said := n.output()
	return fmt.Errorf("node %d did not start; its output ends:\n%s", n.id, said[max(0, len(said)-8<<10):])
}

func (n *node) spawn() error {
	cmd, err := java(context.Background(), n.flags, "info", "kafka.Kafka", n.settingsFile())
	if err != nil {
		return err
	}
	output, err := os.Create(n.outputFile())
	if err != nil {
		return err
	}
	defer output.Close()
	cmd.Stdout, cmd.Stderr = output, output
	started, exited := make(chan error), make(chan struct{})
	go func() {
		// Linux kills the child when the thread that started it ends, so hold on to that thread.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(exited)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // A node ends by a signal, so its status says nothing.
		}
	}()
	err = <-started
	n.process, n.exited = cmd.Process, exited
	return err
}

func (n *node) output() []byte {
	said, _ := os.ReadFile(n.outputFile()) // Missing until the first start.
	return said
}

func (n *node) stop() error {
	if !n.running() {
		return nil
	}
	if err := n.process.Signal(syscall.SIGTERM); err != nil {
		return err
	}
	select {
	case <-n.exited:
		return nil
	case <-time.After(patience):
		n.kill()
		return fmt.Errorf("node %d did not shut down in %v, and was killed", n.id, patience)
	}
}

func (n *node) kill() {
	if n.running() {
		_ = n.process.Kill() // It fails only if the process has just ended.
		<-n.exited
	}
}
