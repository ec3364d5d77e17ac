package vfs

// owner is never set on Windows, where a new file inherits its directory's permissions.
type owner struct{}

// KeepOwner returns fsys.
func KeepOwner(fsys FS, _ ...string) (FS, error) { return fsys, nil }

func (*owner) makeFile(string) error { return nil }
func (*owner) giveDir(string) error  { return nil }
