package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/etcd"
)

const partSuffix = ".part"

// ErrNoSpace means that a disk of this machine is too full.
var ErrNoSpace = errors.New("there is not enough space")

// Dir is a directory on this machine. It is created with the first backup.
type Dir string

func (d Dir) String() string { return string(d) }

func (d Dir) locate(name string) string { return filepath.Join(string(d), name) }

// list takes every file for verified, since a backup gets its name only once it is.
func (d Dir) list(context.Context) ([]object, error) {
	entries, err := os.ReadDir(string(d))
	var objects []object
	for _, entry := range entries {
		info, err := os.Stat(d.locate(entry.Name()))
		if err == nil && info.Mode().IsRegular() {
			objects = append(objects, object{name: entry.Name(), size: info.Size(), verified: true})
		}
	}
	return objects, err
}

func (d Dir) open(_ context.Context, name string) (io.ReadCloser, error) {
	return os.Open(d.locate(name))
}

func (d Dir) remove(_ context.Context, name string) error {
	err := os.Remove(d.locate(name))
	if errors.Is(err, fs.ErrNotExist) { // Another run has pruned it.
		return nil
	}
	return err
}

func (d Dir) removeAbandoned(ctx context.Context, matches func(string) bool) error {
	entries, err := os.ReadDir(string(d))
	for _, entry := range entries {
		name, isPart := strings.CutSuffix(strings.TrimPrefix(entry.Name(), "."), partSuffix)
		info, statErr := entry.Info()
		// A file that is being written changes all the time, unlike an upload to a bucket.
		if isPart && matches(name) && statErr == nil && time.Since(info.ModTime()) > time.Hour {
			err = errors.Join(err, d.remove(ctx, entry.Name()))
		}
	}
	return err
}

func (d Dir) create(_ context.Context, name string) (upload, error) {
	if err := os.MkdirAll(string(d), 0o700); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(d.locate("."+name+partSuffix), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	free, _ := etcd.FreeBytes(string(d))
	return &part{file: file, dir: d, name: name, reserve: min(free/10, 1<<30)}, nil
}

// part is a backup under a hidden name.
type part struct {
	file *os.File
	dir  Dir
	name string
	// reserve is the space to leave, since the disk may be etcd's own. How well the data compresses is not known
	// beforehand, so it is checked along the way.
	reserve int64
}

func (p *part) Write(data []byte) (int, error) {
	free, known := etcd.FreeBytes(string(p.dir))
	if known && free-int64(len(data)) < p.reserve {
		return 0, fmt.Errorf("%w in %s: the backup would take the last %d MiB", ErrNoSpace, p.dir, free>>20)
	}
	return p.file.Write(data)
}

func (p *part) finish() (io.ReadCloser, error) {
	if err := errors.Join(p.file.Sync(), p.file.Close()); err != nil {
		return nil, err
	}
	return os.Open(p.file.Name())
}

func (p *part) commit(string) error {
	if err := os.Rename(p.file.Name(), p.dir.locate(p.name)); err != nil {
		return err
	}
	if dir, err := os.Open(string(p.dir)); err == nil { // Not every system can sync a directory.
		_, _ = dir.Sync(), dir.Close()
	}
	return nil
}

func (p *part) discard() { _, _ = p.file.Close(), os.Remove(p.file.Name()) }
