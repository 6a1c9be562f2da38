package etcd

// FreeBytes returns the space that is available to this user in a directory, if its file system says.
func FreeBytes(dir string) (free int64, known bool) { return freeBytes(dir) }
