package store_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/store"
)

// FuzzPositionsAndSettings checks that text is either refused with no effect, or means something
// that prints and reads back the same.
func FuzzPositionsAndSettings(f *testing.F) {
	for _, text := range []string{"oldest", "current", "42", "7.9f3a", "7.9f3a.12.live", store.AtTime(time.Unix(1, 5)).String()} {
		f.Add("segment.bytes", text)
	}
	for name, value := range (store.Config{}).Properties() {
		f.Add(name, value)
	}
	f.Add("retention.ms", "1h30m")
	f.Add("retention.bytes", "1.5 GiB")
	f.Add("cleanup.policy", "compact,delete")
	f.Fuzz(func(t *testing.T, name, text string) {
		position := store.Newest()
		if err := position.UnmarshalText([]byte(text)); err != nil {
			require.ErrorIs(t, err, store.ErrInvalid)
			require.Equal(t, store.Newest(), position)
		} else {
			require.Equal(t, text, position.String())
		}

		var cfg, again store.Config
		if err := cfg.Set(name, text); err != nil {
			require.ErrorIs(t, err, store.ErrInvalid)
			require.Zero(t, cfg)
			return
		}
		if printed, known := cfg.Properties()[name]; known {
			require.NoError(t, again.Set(name, printed))
			require.Equal(t, printed, again.Properties()[name])
		}
	})
}
