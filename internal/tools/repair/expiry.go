package repair

import (
	"cmp"
	"context"

	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/partition"
)

// recallDeadlines finds out again whether a log whose metadata was lost has values that expire. An older build
// would show those for ever, unless the metadata keeps it out.
func recallDeadlines(ctx context.Context, l *partition.Log) error {
	log, err := l.Pin()
	if err != nil {
		return err
	}
	defer log.Release()
	var found bool
	var stopped error
	err = log.EachBatch(log.Start(), func(r *partition.Reader) bool {
		found, stopped = r.Batch.HasDeadline(), ctx.Err()
		return !found && stopped == nil
	})
	if !found {
		return cmp.Or(err, stopped)
	}
	return l.UpdateMeta(func(m *logmeta.Meta) { m.Expiry.Used = true })
}
