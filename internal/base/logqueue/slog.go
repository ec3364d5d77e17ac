package logqueue

import (
	"context"
	"io"
	"log/slog"

	"github.com/hashicorp/go-hclog"
)

// FromSlog returns a logger whose lines go to one of the standard library's.
func FromSlog(to *slog.Logger) hclog.Logger {
	logger := hclog.NewInterceptLogger(&hclog.LoggerOptions{Output: io.Discard, Level: hclog.Off})
	logger.RegisterSink(slogSink{to})
	return logger
}

type slogSink struct{ to *slog.Logger }

var slogLevels = map[hclog.Level]slog.Level{
	hclog.Trace: slog.LevelDebug, hclog.Debug: slog.LevelDebug, hclog.Warn: slog.LevelWarn, hclog.Error: slog.LevelError,
}

func (s slogSink) Accept(_ string, level hclog.Level, message string, args ...any) {
	s.to.Log(context.Background(), slogLevels[level], message, args...)
}
