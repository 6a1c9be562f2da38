//go:build !linux && !darwin

package etcd

// freeBytes cannot tell here, so a full disk shows only when a write fails.
func freeBytes(string) (free int64, known bool) { return 0, false }
