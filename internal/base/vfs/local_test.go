package vfs_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
)

func TestOnlyWhatLooksRemoteIsRefused(t *testing.T) {
	for _, dir := range []string{"s3://bucket/x", "S3://", "s3:/bucket", `s3:\bucket`, `.\s3:\bucket`, " gs://b", "file:///srv", "ann@vault:/srv"} {
		err := vfs.CheckLocal(dir)
		require.ErrorIs(t, err, errs.ErrInvalid, dir)
		require.ErrorContains(t, err, "./"+dir)
	}
	for _, dir := range []string{"data", "./s3://bucket", "/mnt/s3://b", `C:\shop`, "c://shop", `\\?\C:\shop`, "2026-03-01T09:30/shop"} {
		require.NoError(t, vfs.CheckLocal(dir), dir)
	}
}
