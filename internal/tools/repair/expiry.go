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
	for r := partition.NewReader(log.Start()); ; {
		more, err := r.Fill(log)
		if !more {
			return err
		}
		for r.NextBatch() {
			if r.Batch.HasDeadline() {
				return l.UpdateMeta(func(m *logmeta.Meta) { m.Expiry.Used = true })
			}
		}
		if err := cmp.Or(r.Err(), ctx.Err()); err != nil {
			return err
		}
	}
}
