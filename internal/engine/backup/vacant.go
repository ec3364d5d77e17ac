package backup

import "github.com/foldlog/foldlog/internal/base/vfs"

// CheckVacant returns the error with which Run would refuse dir, if it would.
func CheckVacant(env vfs.Env, dir string) error {
	_, err := newDestination(env, dir, "back up")
	return err
}
