package s3

import (
	"bytes"
	"context"
	"crypto/md5"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"net/http"
	"strings"

	"github.com/minio/minio-go/v7"

	"github.com/foldlog/foldlog/store"
)

// bucket is the engine's Bucket, with one request for each Get and Put. A version is an ETag.
type bucket struct {
	client minio.Core
	name   string
	prefix string
}

// classify gives a server's answer the kind that the engine tests for, and adds the remedy to others.
func classify(err error) error {
	answer, answered := errors.AsType[minio.ErrorResponse](err)
	switch {
	case !answered:
		return err
	case answer.Code == minio.NoSuchKey:
		return fs.ErrNotExist
	case answer.StatusCode == http.StatusPreconditionFailed:
		return fs.ErrExist
	case answer.Code == minio.NoSuchBucket:
		return fmt.Errorf("the bucket does not exist; create it, or check its name and AWS_ENDPOINT_URL (%w)", err)
	case answer.StatusCode == http.StatusForbidden:
		return fmt.Errorf("the server refuses; check the credentials, and that they may get, put, list and delete (%w)", err)
	}
	return err
}

func (b *bucket) Get(ctx context.Context, name string, limit int64) ([]byte, string, error) {
	body, info, _, err := b.client.GetObject(ctx, b.name, b.prefix+name, minio.GetObjectOptions{})
	if err != nil {
		return nil, "", classify(err)
	}
	defer body.Close()
	var data bytes.Buffer
	if info.Size <= limit {
		data.Grow(int(max(info.Size, 0)) + bytes.MinRead)
		_, err = data.ReadFrom(io.LimitReader(body, limit+1))
	}
	if max(info.Size, int64(data.Len())) > limit {
		return nil, "", fmt.Errorf("%w: it is over the limit of %d bytes", store.ErrCorrupt, limit)
	}
	return data.Bytes(), info.ETag, err
}

func (b *bucket) Put(ctx context.Context, name string, data []byte, replaces string) (string, error) {
	opts := minio.PutObjectOptions{DisableContentSha256: true}
	if replaces == "" {
		opts.SetMatchETagExcept("*")
	} else {
		opts.SetMatchETag(replaces)
	}
	sum := md5.Sum(data) // The server checks it, and so never stores what was damaged on the way.
	info, err := b.client.PutObject(ctx, b.name, b.prefix+name, bytes.NewReader(data), int64(len(data)),
		base64.StdEncoding.EncodeToString(sum[:]), "", opts)
	return info.ETag, classify(err)
}

func (b *bucket) List(ctx context.Context, prefix string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for object := range b.client.ListObjectsIter(ctx, b.name, minio.ListObjectsOptions{Prefix: b.prefix + prefix, Recursive: true}) {
			if object.Err == nil && strings.HasSuffix(object.Key, "/") {
				continue // A console makes such an object for an empty folder.
			}
			if !yield(strings.TrimPrefix(object.Key, b.prefix), classify(object.Err)) {
				return
			}
		}
	}
}

func (b *bucket) Remove(ctx context.Context, names []string) error {
	objects := func(yield func(minio.ObjectInfo) bool) {
		for _, name := range names {
			if !yield(minio.ObjectInfo{Key: b.prefix + name}) {
				return
			}
		}
	}
	results, err := b.client.RemoveObjectsWithIter(ctx, b.name, objects, minio.RemoveObjectsOptions{})
	if err != nil {
		return classify(err)
	}
	for result := range results {
		if result.Err != nil {
			return fmt.Errorf("removing %s from the bucket %s: %w", result.ObjectName, b.name, classify(result.Err))
		}
	}
	return ctx.Err()
}
