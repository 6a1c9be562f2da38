//go:build linux || darwin

package etcd

import "syscall"

// freeBytes returns the space that is available to this user in a directory.
func freeBytes(dir string) (free int64, known bool) {
	var stat syscall.Statfs_t
	// Some network file systems report no size at all.
	err := syscall.Statfs(dir, &stat)
	if err != nil || stat.Blocks == 0 {
		return 0, false
	}
	return int64(stat.Bavail * uint64(stat.Bsize)), true
}
