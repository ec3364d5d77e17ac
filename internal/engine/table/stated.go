package table

import (
	"context"
	"errors"
	"maps"

	"github.com/foldlog/foldlog/internal/storage/logmeta"
)

// SetStated durably replaces the logmeta.Meta.Stated of a local table.
func (t *Table) SetStated(stated map[string]string) error {
	return t.change(context.Background(), func(context.Context) error {
		l, ok := t.role.(local)
		if !ok {
			return errors.ErrUnsupported
		}
		if maps.Equal(t.states.Last().Set.Meta.Stated, stated) {
			return nil
		}
		return l.opts.Reserve.Lend(func() error {
			return l.log.UpdateMeta(func(m *logmeta.Meta) { m.Stated = stated })
		})
	})
}
