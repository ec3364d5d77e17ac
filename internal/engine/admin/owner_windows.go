package admin

// giveToOwner does nothing on Windows, where the socket inherits who may use the store's directory.
func giveToOwner(string, string) error { return nil }
