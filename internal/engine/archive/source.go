package archive

import (
	"context"
	"io"
	"time"

	"github.com/foldlog/foldlog/internal/engine/backup"
	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/storage/shipment"
)

// Source is the store that is archived: in this process, or in another.
type Source interface {
	Dir() string
	TakeInstant(context.Context) (Instant, error)
	// Note passes the archiver's status on to the store's metrics, if it can.
	Note(context.Context, manager.ArchiveStatus)
}

// Instant is a backup.Instant, which may be in another process.
type Instant interface {
	Time() time.Time
	WriteChanges(ctx context.Context, since shipment.Marks, last bool, w io.Writer) (shipment.Summary, error)
	Close()
}

// Opened returns a store that is open in this process as a source.
func Opened(m *manager.Manager) Source { return opened{m} }

type opened struct{ *manager.Manager }

func (o opened) TakeInstant(ctx context.Context) (Instant, error) {
	in, err := backup.TakeInstant(ctx, o.Manager)
	if err != nil {
		return nil, err
	}
	return in, nil
}

func (o opened) Note(_ context.Context, status manager.ArchiveStatus) { o.NoteArchive(status) }
