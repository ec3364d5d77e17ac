//go:build !linux

package vfs

import "errors"

func (osFile) Window(int64, int64) (Window, error) { return nil, errors.ErrUnsupported }
