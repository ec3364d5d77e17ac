// Package s3 keeps an archive in a bucket of Amazon S3, or of another server that speaks its protocol
// and has conditional writes.
package s3

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"

	"github.com/foldlog/foldlog/internal/base/vfs"
	engine "github.com/foldlog/foldlog/internal/engine/archive"
	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/archive"
)

const (
	amazon = "https://s3.amazonaws.com"
	// answerLimit is how long a server may take to begin its answer.
	answerLimit = 20 * time.Second
)

// Open returns the archive at s3://bucket/prefix, without looking at it. The bucket must exist, and the
// archive needs the prefix to itself.
//
// It goes by the environment, as Amazon's tools do:
//
//   - AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN, or else the profile AWS_PROFILE in
//     ~/.aws/credentials and ~/.aws/config
//   - AWS_REGION or AWS_DEFAULT_REGION; without them, the server is asked
//   - AWS_ENDPOINT_URL_S3 or AWS_ENDPOINT_URL, such as http://127.0.0.1:9000; without them, Amazon's
//
// It never asks a machine's metadata service. For an instance's role, give OpenWith a client.
func Open(rawURL string) (*archive.Archive, error) {
	if _, _, err := parse(rawURL); err != nil {
		return nil, err
	}
	client, err := clientFromEnvironment()
	if err != nil {
		return nil, err
	}
	return OpenWith(client, rawURL)
}

// OpenWith is Open with a client of the caller's own.
func OpenWith(client *minio.Client, rawURL string) (*archive.Archive, error) {
	name, prefix, err := parse(rawURL)
	if err != nil {
		return nil, err
	}
	b := &bucket{client: minio.Core{Client: client}, name: name, prefix: prefix}
	return (*archive.Archive)(engine.New(vfs.System(), strings.TrimSuffix("s3://"+name+"/"+prefix, "/"), b)), nil
}

// parse returns a prefix that is empty or ends in a slash. As in Amazon's tools, nothing in it is an escape.
func parse(rawURL string) (bucket, prefix string, _ error) {
	scheme, rest, _ := strings.Cut(rawURL, "://")
	bucket, prefix, _ = strings.Cut(rest, "/")
	if strings.Contains(bucket, "@") || strings.Contains(bucket, ":") && strings.Contains(prefix, "@") { // It may hold a secret, so it is not quoted.
		return "", "", fmt.Errorf("%w: an archive's URL takes no login; put that in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY", store.ErrInvalid)
	}
	if !strings.EqualFold(scheme, "s3") || strings.Contains(bucket, ":") || s3utils.CheckValidBucketName(bucket) != nil {
		return "", "", fmt.Errorf("%w: %.300q is not s3://bucket/prefix; a server's address goes in AWS_ENDPOINT_URL", store.ErrInvalid, rawURL)
	}
	prefix = strings.Trim(prefix, "/")
	if prefix == "" {
		return bucket, "", nil
	}
	const longest = 900 // A key has up to 1,024 bytes.
	odd := func(part string) bool { return part == "" || part == "." || part == ".." }
	if len(prefix) > longest || s3utils.CheckValidObjectName(prefix) != nil || slices.ContainsFunc(strings.Split(prefix, "/"), odd) {
		return "", "", fmt.Errorf("%w: the prefix %.300q is not up to %d bytes of names between single slashes", store.ErrInvalid, prefix, longest)
	}
	return bucket, prefix + "/", nil
}

func clientFromEnvironment() (*minio.Client, error) {
	endpoint, err := url.Parse(cmp.Or(os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"), amazon))
	if err != nil || endpoint.Scheme != "http" && endpoint.Scheme != "https" || endpoint.Host == "" || strings.Trim(endpoint.Path, "/") != "" {
		return nil, fmt.Errorf("%w: AWS_ENDPOINT_URL must be http://HOST[:PORT] or https://HOST[:PORT]", store.ErrInvalid)
	}
	creds, err := credentialsFromEnvironment()
	if err != nil {
		return nil, err
	}
	secure := endpoint.Scheme == "https"
	transport, err := minio.DefaultTransport(secure)
	if err != nil {
		return nil, err
	}
	transport.ResponseHeaderTimeout = answerLimit
	return minio.New(endpoint.Host, &minio.Options{
		Creds: creds, Secure: secure, Transport: transport, Region: cmp.Or(os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION")),
		MaxRetries: 1, // The archive knows which requests are worth another try.
	})
}

func credentialsFromEnvironment() (*credentials.Credentials, error) {
	id, secret := os.Getenv("AWS_ACCESS_KEY_ID"), os.Getenv("AWS_SECRET_ACCESS_KEY")
	switch {
	case id != "" && secret != "":
		return credentials.NewStaticV4(id, secret, os.Getenv("AWS_SESSION_TOKEN")), nil
	case id != "" || secret != "":
		return nil, fmt.Errorf("%w: only one of AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY is set; set both", store.ErrInvalid)
	}
	creds := credentials.NewFileAWSCredentials("", "")
	value, err := creds.GetWithContext(nil)
	if err != nil || value.AccessKeyID == "" {
		cause := "it has no key"
		if err != nil {
			cause = err.Error()
		}
		return nil, fmt.Errorf("%w: there are no credentials for S3; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE (the profile: %s)",
			store.ErrInvalid, cause)
	}
	return creds, nil
}
