package manager

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"
)

// maxArchives bounds the statuses that a store keeps. Past it, the one that lags most is forgotten.
const maxArchives = 16

// ArchiveStatus is what an archiver last said of itself. It may run in another process.
type ArchiveStatus struct {
	URL string `msgpack:"url"`
	// LevelAt is when the archive last had all of the store, or zero if the archiver does not know.
	// The store then goes by an earlier status, or by when it first heard of the archive.
	LevelAt time.Time `msgpack:"level_at"`
	// Failure is why the archiver's work is failing, if it is.
	Failure string `msgpack:"failure,omitempty"`
}

// archives keeps the statuses for the metrics. One outlasts its archiver, so that its lag goes on rising.
type archives struct {
	mu    sync.Mutex
	byURL map[string]ArchiveStatus
}

// NoteArchive keeps an archiver's status, and returns the one that it replaces.
func (m *Manager) NoteArchive(status ArchiveStatus) ArchiveStatus {
	a := &m.archives
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.byURL == nil {
		a.byURL = map[string]ArchiveStatus{}
	}
	old, known := a.byURL[status.URL]
	if status.LevelAt.IsZero() { // An archiver that fails again after each restart must not hide the lag.
		status.LevelAt = cmp.Or(old.LevelAt, m.opts.Env.Clock.Now())
	}
	if !known && len(a.byURL) == maxArchives {
		byLag := func(x, y ArchiveStatus) int { return x.LevelAt.Compare(y.LevelAt) }
		delete(a.byURL, slices.MinFunc(slices.Collect(maps.Values(a.byURL)), byLag).URL)
	}
	a.byURL[status.URL] = status
	return old
}

// Archives returns the statuses, by URL.
func (m *Manager) Archives() []ArchiveStatus {
	a := &m.archives
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.SortedFunc(maps.Values(a.byURL), func(x, y ArchiveStatus) int { return cmp.Compare(x.URL, y.URL) })
}
