package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"filippo.io/age"

	"github.com/kubectlcp/kubectl-cp/internal/etcd"
	"github.com/kubectlcp/kubectl-cp/internal/etcd/snapdb"
	"github.com/kubectlcp/kubectl-cp/internal/prose"
)

// Options are what it takes to read backups.
type Options struct {
	S3 S3Options
	// Identities are the private keys to try on an encrypted backup.
	Identities []age.Identity
}

func isMissingDir(err error) bool {
	return errors.As(err, new(*fs.PathError)) && errors.Is(err, fs.ErrNotExist)
}

// Resolve returns the file or object that source names, or the newest backup in a directory or under a prefix.
// If ca has fingerprints, only the backups of a cluster with one of those CAs count there.
func Resolve(ctx context.Context, source string, ca []string, o Options) (Entry, error) {
	store, err := OpenStore(source, o.S3)
	if err != nil {
		return Entry{}, err
	}
	size, isFile, err := statFile(ctx, store)
	if err != nil {
		return Entry{}, err
	}
	if isFile {
		entry, _ := parseName(path.Base(filepath.ToSlash(store.String())))
		entry.Location, entry.Size = store.String(), size
		return entry, nil
	}
	entries, err := List(ctx, store)
	if err != nil {
		return Entry{}, err
	}
	entry, err := newest(entries, ca)
	if err != nil {
		return Entry{}, fmt.Errorf("%s %w", store, err)
	}
	return entry, nil
}

// statFile reports whether the location of a store is in fact that of one file.
func statFile(ctx context.Context, store Store) (size int64, isFile bool, err error) {
	if b, ok := store.(*bucket); ok {
		size, isFile = b.stat(ctx) // If the server fails, the listing that follows says why.
		return size, isFile, nil
	}
	info, err := os.Stat(store.String())
	if err != nil {
		return 0, false, err
	}
	return info.Size(), !info.IsDir(), nil
}

// newest prefers any backup to a plain snapshot. Its errors continue a sentence that begins with the store.
func newest(entries []Entry, ca []string) (Entry, error) {
	if len(entries) == 0 {
		return Entry{}, errors.New("holds no backup; a file with a name of your own must be named in full")
	}
	last := entries[len(entries)-1]
	entries = slices.DeleteFunc(slices.Clone(entries), func(e Entry) bool { return !e.Verified })
	if len(entries) == 0 {
		return Entry{}, fmt.Errorf("holds only uploads that were never verified; to try one, name it: %s",
			last.Location)
	}
	hasBackups := slices.ContainsFunc(entries, Entry.IsBackup)
	byCluster := map[string]Entry{}
	for _, entry := range entries {
		switch {
		case entry.IsBackup():
			byCluster[entry.CA] = entry
		case !hasBackups:
			byCluster[entry.EtcdCluster.String()] = entry
		}
	}
	var names []string
	var candidates []Entry
	for _, key := range slices.Sorted(maps.Keys(byCluster)) {
		names = append(names, byCluster[key].Name)
		isOurs := slices.ContainsFunc(ca, func(one string) bool { return shortCA(one) == key })
		if isOurs || !hasBackups || len(ca) == 0 {
			candidates = append(candidates, byCluster[key])
		}
	}
	switch len(candidates) {
	case 1:
		return candidates[0], nil
	case 0:
		return Entry{}, fmt.Errorf("holds only other clusters' backups, such as %s", prose.ShortList(names))
	}
	return Entry{}, fmt.Errorf("holds the backups of %d clusters; name one of their newest: %s",
		len(names), prose.ShortList(names))
}

// Unpack verifies all of a backup or a plain snapshot, at a location that [Resolve] has returned. It writes one file,
// snapshot.db in dir, and leaves nothing there if it fails.
func Unpack(ctx context.Context, location, dir string, o Options) (*Contents, error) {
	source, err := openFile(ctx, location, o.S3)
	if err != nil {
		return nil, err
	}
	defer func() { _ = source.Close() }()
	target, err := os.OpenFile(filepath.Join(dir, snapshotEntry), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	r := reader{identities: o.Identities, sink: func(size int64) (io.Writer, error) {
		return target, RequireSpace(dir, size)
	}}
	contents, err := r.read(until(ctx, source))
	err = errors.Join(err, target.Close())
	if err == nil {
		err = contents.readRevision(target.Name())
	}
	if err != nil {
		_ = os.Remove(target.Name())
		return nil, fmt.Errorf("%s: %w", location, err)
	}
	return contents, nil
}

// RequireSpace fails unless a directory has room for that many bytes, and a tenth to spare.
func RequireSpace(dir string, size int64) error {
	free, known := etcd.FreeBytes(dir)
	if needed := size + size/10; known && free < needed {
		return fmt.Errorf("%w in %s: it takes %d MiB, and %d MiB are free", ErrNoSpace, dir, needed>>20, free>>20)
	}
	return nil
}

func openFile(ctx context.Context, location string, s3 S3Options) (io.ReadCloser, error) {
	if !strings.HasPrefix(location, "s3://") {
		return os.Open(location)
	}
	at := strings.LastIndexByte(location, '/')
	store, err := openBucket(location[:at], s3)
	if err != nil {
		return nil, err
	}
	return store.open(ctx, location[at+1:])
}

func (c *Contents) readRevision(snapshot string) error {
	info, err := snapdb.Read(snapshot, nil)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	c.SnapshotPath, c.Revision = snapshot, info.Revision
	return nil
}
