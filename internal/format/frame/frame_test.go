package frame_test

import (
	"bytes"
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/format/frame"
)

func TestFramesComeBackAsTheyWereWritten(t *testing.T) {
	payloads := [][]byte{{}, []byte("short"), bytes.Repeat([]byte("long"), 1<<20), []byte("after")}
	var stream bytes.Buffer
	for i, payload := range payloads {
		require.NoError(t, frame.Write(&stream, frame.Kind(i), payload))
	}
	rest := stream.Bytes()
	r := frame.NewReader(&stream)
	for i, want := range payloads {
		kind, payload, err := r.Next(len(want))
		require.NoError(t, err)
		require.True(t, kind == frame.Kind(i) && bytes.Equal(want, payload))
		kind, payload, rest, err = frame.Cut(rest)
		require.NoError(t, err)
		require.True(t, kind == frame.Kind(i) && bytes.Equal(want, payload))
	}
	_, _, err := r.Next(0)
	require.Equal(t, io.EOF, err)
}

func TestEveryCutAndEveryFlippedBitIsNoticed(t *testing.T) {
	var stream bytes.Buffer
	require.NoError(t, frame.Write(&stream, 'x', []byte("payload")))
	for size := 1; size < stream.Len(); size++ {
		_, _, err := frame.NewReader(bytes.NewReader(stream.Bytes()[:size])).Next(frame.MaxBytes)
		require.ErrorIs(t, err, io.ErrUnexpectedEOF)
		_, _, _, err = frame.Cut(stream.Bytes()[:size])
		require.ErrorIs(t, err, errs.ErrCorrupt)
	}
	for bit := range stream.Len() * 8 {
		damaged := bytes.Clone(stream.Bytes())
		damaged[bit/8] ^= 1 << (bit % 8)
		_, _, err := frame.NewReader(bytes.NewReader(damaged)).Next(frame.MaxBytes)
		require.Error(t, err)
		_, _, _, err = frame.Cut(damaged)
		require.ErrorIs(t, err, errs.ErrCorrupt)
	}
	_, _, err := frame.NewReader(&stream).Next(len("payload") - 1)
	require.ErrorContains(t, err, "over the limit")
}
