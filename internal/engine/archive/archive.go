// Package archive ships a store to a bucket as it changes, and makes stores from what is there.
//
// An archive is one chain of numbered shipments, each leading from one instant of the store to the
// next. Now and then a base has the whole store as of one shipment, so that a restore can start there
// and what came before can be pruned.
//
// A shipment is committed by creating its object, which fails if the name is taken: of two stores, only
// one can continue the chain. The head is then replaced, on condition that no one else has replaced it.
// The head is how a reader can tell that the newest shipment is missing, and how a writer notices a
// successor whose shipments have been pruned. A kill between the two leaves the head one behind, so
// readers always look one further.
package archive

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"strings"
	"time"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
)

// Bucket is a place for objects, whose names have slashes. It is safe for concurrent use.
type Bucket interface {
	// Get returns an object and its version, or fs.ErrNotExist. One of more than limit bytes is ErrCorrupt.
	Get(ctx context.Context, name string, limit int64) (data []byte, version string, _ error)
	// Put durably stores a whole object, and returns its version. It is fs.ErrExist unless the object
	// has the version that is to be replaced, or is missing and that is "".
	Put(ctx context.Context, name string, data []byte, replaces string) (version string, _ error)
	// List yields the names that begin with a prefix, which is "" or ends in a slash, in byte order.
	List(ctx context.Context, prefix string) iter.Seq2[string, error]
	// Remove removes those of the objects that exist.
	Remove(ctx context.Context, names []string) error
}

const (
	// A request may take requestLimit, and a second more for each slowestRate bytes. The limits matter
	// because a large upload keeps the store's segments pinned.
	requestLimit = 20 * time.Second
	slowestRate  = 128 << 10

	// A request is tried again within those limits, since servers close idle connections and shed load.
	attempts     = 3
	attemptPause = 200 * time.Millisecond
)

// Archive is an archive's place. It has no exported field, because package store/archive gives it out.
type Archive struct {
	url       string
	bucket    Bucket
	env       vfs.Env
	partBytes int
}

// New returns the archive in a bucket, without looking at it. url names it in messages.
func New(env vfs.Env, url string, bucket Bucket) *Archive {
	return &Archive{url: url, bucket: bucket, env: env, partBytes: defaultPartBytes}
}

// URL names the archive.
func (a *Archive) URL() string { return a.url }

func (a *Archive) where(name string) string { return strings.TrimSuffix(a.url, "/") + "/" + name }

func limited(ctx context.Context, bytes int) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, requestLimit+time.Duration(bytes/slowestRate)*time.Second)
}

func (a *Archive) get(ctx context.Context, name string, limit int) (data []byte, version string, _ error) {
	ctx, cancel := limited(ctx, min(limit, a.partBytes))
	defer cancel()
	err := a.retry(ctx, func() (err error) {
		data, version, err = a.bucket.Get(ctx, name, int64(limit))
		return err
	})
	if err != nil {
		return nil, "", fmt.Errorf("reading %s: %w", a.where(name), err)
	}
	return data, version, nil
}

// put may be fs.ErrExist for its own object, if the answer to an attempt was lost.
func (a *Archive) put(ctx context.Context, name string, data []byte, replaces string) (version string, _ error) {
	ctx, cancel := limited(ctx, len(data))
	defer cancel()
	err := a.retry(ctx, func() (err error) {
		version, err = a.bucket.Put(ctx, name, data, replaces)
		return err
	})
	if err != nil {
		return "", fmt.Errorf("writing %s: %w", a.where(name), err)
	}
	return version, nil
}

// list calls visit with each name until it returns false.
func (a *Archive) list(ctx context.Context, prefix string, visit func(name string) bool) error {
	for name, err := range a.bucket.List(ctx, prefix) {
		if err != nil {
			return fmt.Errorf("listing %s: %w", a.where(prefix), err)
		}
		if !visit(name) {
			return nil
		}
	}
	return ctx.Err() // A listing that is cancelled may just end.
}

// retry runs a request again unless the bucket has given a clear answer.
func (a *Archive) retry(ctx context.Context, request func() error) error {
	for attempt := 1; ; attempt++ {
		err := request()
		answered := err == nil || errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrExist) || errors.Is(err, errs.ErrCorrupt)
		if answered || attempt == attempts || ctx.Err() != nil && errors.Is(err, ctx.Err()) {
			return err
		}
		if ended := a.env.Clock.Sleep(ctx, attemptPause); ended != nil {
			return fmt.Errorf("%w (%s)", ended, err.Error())
		}
	}
}

func (a *Archive) errMissing(name string) error {
	return fmt.Errorf("%w: %s is missing; put it back, or restore an earlier time", errs.ErrCorrupt, a.where(name))
}

func (a *Archive) errDamaged(name string, cause error) error {
	if errors.Is(cause, errors.ErrUnsupported) {
		return fmt.Errorf("%s: %w", a.where(name), cause)
	}
	return fmt.Errorf("%w: %s is damaged (%s); put back a sound copy, or restore an earlier time",
		errs.ErrCorrupt, a.where(name), strings.TrimPrefix(cause.Error(), errs.ErrCorrupt.Error()+": "))
}

// A refusal is a store and an archive that do not belong together. Trying again cannot help.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

func refuse(format string, args ...any) error {
	return refusal{fmt.Errorf("%w: %s", errs.ErrConflict, fmt.Sprintf(format, args...))}
}

// final reports whether an error would only come again.
func final(err error) bool {
	_, refused := errors.AsType[refusal](err)
	return refused || errors.Is(err, errs.ErrInvalid) || errors.Is(err, errors.ErrUnsupported)
}
