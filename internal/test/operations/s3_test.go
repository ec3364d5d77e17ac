//go:build s3

package operations

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/archive"
	"github.com/foldlog/foldlog/store/archive/s3"
)

const (
	accessKey = "foldlog-test"
	secretKey = "foldlog-test-secret"
	region    = "us-east-1"
	bucket    = "backups"
)

// A server is a MinIO on loopback, behind a proxy that counts requests and can play dead.
type server struct {
	site
	client   *minio.Client
	requests atomic.Int64
	down     atomic.Bool
}

func freeAddress(tb testing.TB) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(tb, err)
	defer listener.Close()
	return listener.Addr().String()
}

func startServer(tb testing.TB) *server {
	program, err := exec.LookPath(cmp.Or(os.Getenv("MINIO"), "minio"))
	require.NoError(tb, err, "install MinIO's server, such as conda-forge's minio-server, or name it in $MINIO")
	address, home := freeAddress(tb), tb.TempDir()
	env := []string{
		"HOME=" + home, "MINIO_ROOT_USER=" + accessKey, "MINIO_ROOT_PASSWORD=" + secretKey,
		"MINIO_UPDATE=off", "MINIO_BROWSER=off", "MINIO_CALLHOME_ENABLE=off",
	}
	p := start(tb, env, program, "server", "--quiet", "--address", address, filepath.Join(home, "data"))
	s := new(server)
	s.client, err = minio.New(address, &minio.Options{Creds: credentials.NewStaticV4(accessKey, secretKey, ""), Region: region, MaxRetries: 1})
	require.NoError(tb, err)
	await(tb, "MinIO", func() bool {
		require.True(tb, p.Running(), "%s %s", &p.Stdout, &p.Stderr)
		return s.client.MakeBucket(tb.Context(), bucket, minio.MakeBucketOptions{}) == nil
	})

	forward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: address})
	forward.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.requests.Add(1)
		if s.down.Load() {
			panic(http.ErrAbortHandler)
		}
		forward.ServeHTTP(w, r)
	}))
	tb.Cleanup(proxy.Close)
	s.url = "s3://" + bucket + "/shop"
	s.env = []string{
		"AWS_ENDPOINT_URL=" + proxy.URL, "AWS_ENDPOINT_URL_S3=" + proxy.URL, "AWS_REGION=" + region,
		"AWS_ACCESS_KEY_ID=" + accessKey, "AWS_SECRET_ACCESS_KEY=" + secretKey, "AWS_SESSION_TOKEN=",
	}
	return s
}

// open returns the server's archive, by way of this process's environment.
func (s *server) open(tb testing.TB) *archive.Archive {
	for _, variable := range s.env {
		name, value, _ := strings.Cut(variable, "=")
		tb.Setenv(name, value)
	}
	a, err := s3.Open(s.url)
	require.NoError(tb, err)
	return a
}

func (s *server) objects(tb testing.TB) (names []string) {
	for object := range s.client.ListObjectsIter(tb.Context(), bucket, minio.ListObjectsOptions{Recursive: true}) {
		require.NoError(tb, object.Err)
		names = append(names, object.Key)
	}
	return names
}

func TestS3TheManualsCommandsDoWhatItSays(t *testing.T)      { walkThroughManual(t, startServer(t).site) }
func TestS3KillsLeaveOnlyStatesThatTheStoreHad(t *testing.T) { killAtRandom(t, startServer(t).site) }

func TestS3AnOutageShowsInTheMetricsAndIsCaughtUpWith(t *testing.T) {
	s := startServer(t)
	outage(t, s.site, s.down.Store)
}

func TestS3AShipmentIsTwoRequestsAndALargeOneIsParts(t *testing.T) {
	s := startServer(t)
	a, db := s.open(t), openStore(t, t.TempDir())
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() { ended <- a.Run(ctx, db, &archive.Options{Every: time.Hour}) }()
	await(t, "the first shipment", func() bool { return metric(t, db, "foldlog_archive_lag_seconds") >= 0 && len(s.objects(t)) == 2 })
	time.Sleep(500 * time.Millisecond) // The head follows.
	for i := range 20 {
		put(t, db, fmt.Sprint("table", i), "k", []byte("v"))
	}
	s.requests.Store(0)
	stop()
	require.NoError(t, <-ended)
	require.EqualValues(t, 2, s.requests.Load())

	large := make([]byte, 10<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(large)
	for i := range 4 {
		put(t, db, "large", fmt.Sprint(i), large)
	}
	require.NoError(t, a.Ship(t.Context(), db, &archive.Options{Keep: time.Millisecond}))
	names := s.objects(t)
	require.Len(t, names, 4, "a base, its two parts and the head")
	dir := filepath.Join(t.TempDir(), "restored")
	_, err := a.Restore(t.Context(), dir, time.Time{})
	require.NoError(t, err)
	require.True(t, string(large) == s.run(t, "-d", dir, "get", "large", "3"))

	require.NoError(t, s.client.RemoveObject(t.Context(), bucket, names[0], minio.RemoveObjectOptions{}))
	_, err = a.Restore(t.Context(), filepath.Join(t.TempDir(), "short"), time.Time{})
	require.ErrorIs(t, err, store.ErrCorrupt)
	require.ErrorContains(t, err, "s3://backups/"+names[0]+" is missing")
}

func TestS3MistakesAreNamed(t *testing.T) {
	s := startServer(t)
	dir := t.TempDir()
	s.run(t, "-d", dir, "put", "t", "k", "v")
	once := func(at site, url string, status int) string {
		return at.start(t, "-d", dir, "archive", url, "--once").RequireStatus(status).Stderr.String()
	}
	require.Contains(t, once(s.site, "s3://no-such-bucket/shop", 1), "the bucket does not exist")
	require.Contains(t, once(site{env: append(s.env, "AWS_SECRET_ACCESS_KEY=wrong")}, s.url, 1), "check the credentials")
	require.Contains(t, s.start(t, "restore", s.url, t.TempDir()).RequireStatus(3).Stderr.String(), "there is no archive")
	once(site{env: append(s.env, "AWS_REGION=")}, s.url+"/", 0)
	require.Contains(t, once(s.site, "s3://"+bucket, 2), "is no archive")
	once(s.site, s.url+" and more+%20ü", 0)

	err := s.open(t).Ship(t.Context(), openStore(t, t.TempDir()), nil)
	require.True(t, errors.Is(err, store.ErrConflict), err)
}

func BenchmarkS3Archive(b *testing.B) {
	benchmarkArchive(b, func(b *testing.B) site { return startServer(b).site })
}
func BenchmarkS3Restore(b *testing.B) { benchmarkRestore(b, startServer(b).open(b)) }
