package datadir

import (
	"os"
	"path/filepath"

	"go.etcd.io/etcd/client/pkg/v3/fileutil"
)

// Scratch is a private directory for copies of etcd's data. They hold every Secret, so each run also deletes the
// directories that killed runs have left.
type Scratch struct {
	Dir  string
	lock *fileutil.LockedFile
}

const lockName = "lock"

// NewScratch makes a directory under parent.
func NewScratch(parent string) (*Scratch, error) {
	parent = filepath.Join(parent, "kubectl-cp-scratch")
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return nil, err
	}
	others, _ := os.ReadDir(parent)
	for _, other := range others {
		dir := filepath.Join(parent, other.Name())
		lock, err := fileutil.TryLockFile(filepath.Join(dir, lockName), os.O_WRONLY, 0o600)
		if err == nil {
			(&Scratch{Dir: dir, lock: lock}).Close()
		}
	}
	dir, err := os.MkdirTemp(parent, "run-")
	if err != nil {
		return nil, err
	}
	lock, err := fileutil.LockFile(filepath.Join(dir, lockName), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	return &Scratch{Dir: dir, lock: lock}, nil
}

// Close deletes the directory.
func (s *Scratch) Close() {
	_ = s.lock.Close() // Windows deletes no file that is open.
	_ = os.RemoveAll(s.Dir)
}
