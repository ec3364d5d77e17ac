// Package kafkatest runs a real Apache Kafka on loopback, for tests and benchmarks. It needs Java 17
// or later and, the first time, Maven. Tests that use it carry the build tag kafka, and their names
// start with TestKafka.
package kafkatest

import (
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"

	"github.com/gofrs/flock"
)

// Version is the release of Kafka that runs.
const Version = "4.4.0"

//go:embed pom.xml
var pom []byte

// jars returns the directory of Kafka's jars, in the user's cache, and fills it the first time.
var jars = sync.OnceValues(func() (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "foldlog", "kafka-"+Version)
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return "", err
	}
	// Other test processes wait here, and then find the directory complete.
	lock := flock.New(dir + ".lock")
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer lock.Close()
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	return dir, download(dir)
})

// download makes dir appear whole or not at all. The caller holds the lock.
func download(dir string) error {
	work := dir + ".partial"
	if err := os.RemoveAll(work); err != nil {
		return err
	}
	if err := os.Mkdir(work, 0o755); err != nil {
		return err
	}
	defer os.RemoveAll(work)
	if err := os.WriteFile(filepath.Join(work, "pom.xml"), pom, 0o644); err != nil {
		return err
	}
	output := filepath.Join(work, "jars")
	maven := exec.Command("mvn", "--batch-mode", "--quiet", "-Dkafka.version="+Version, "-DoutputDirectory="+output,
		"org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies")
	maven.Dir = work
	dieWithParent(maven)
	if said, err := maven.CombinedOutput(); err != nil {
		return fmt.Errorf("fetching Kafka %s needs Maven and Java 17: %w\n%s", Version, err, said)
	}
	return os.Rename(output, dir)
}
