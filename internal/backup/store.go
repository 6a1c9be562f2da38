package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const (
	namePrefix = "backup-"
	timeLayout = "20060102T150405.000Z"
	// caDigits is how much of the CA's fingerprint a name has.
	caDigits = 12
	// abandonedAfter is how long a step may take, so an upload that is older belongs to no run.
	abandonedAfter = 24 * time.Hour
)

// Store is a directory, or a prefix in a bucket. What lies deeper in it is not its concern.
type Store interface {
	// String is its absolute path, or its URL.
	String() string
	// locate returns the path or the URL of a name.
	locate(name string) string
	list(ctx context.Context) ([]object, error)
	open(ctx context.Context, name string) (io.ReadCloser, error)
	create(ctx context.Context, name string) (upload, error)
	remove(ctx context.Context, name string) error
	// removeAbandoned frees the space of the uploads that killed runs have left, among those whose names match.
	removeAbandoned(ctx context.Context, matches func(name string) bool) error
}

type object struct {
	name     string
	size     int64
	verified bool
}

// upload is a backup that does not count yet.
type upload interface {
	io.Writer
	// finish ends the writing, and returns what the store now holds.
	finish() (io.ReadCloser, error)
	// commit makes it count.
	commit(sha256 string) error
	// discard removes what it can, even if the context has ended.
	discard()
}

// OpenStore takes a directory or s3://BUCKET/PREFIX. It contacts nothing.
func OpenStore(location string, s3 S3Options) (Store, error) {
	scheme, _, isURL := strings.Cut(location, "://")
	switch {
	case location == "":
		return nil, errors.New("the name is empty")
	case scheme == "s3" && isURL:
		return openBucket(location, s3)
	case isURL: // The rest is not quoted, since a URL can hold a password.
		return nil, fmt.Errorf("%s:// is not supported; give a path, or s3://BUCKET/PREFIX", scheme)
	case strings.HasPrefix(strings.ToLower(location), "s3:"):
		return nil, errors.New("a bucket is written s3://BUCKET/PREFIX")
	}
	absolute, err := filepath.Abs(location)
	return Dir(absolute), err
}

// IsRemote reports whether a store is a bucket.
func IsRemote(store Store) bool {
	_, isBucket := store.(*bucket)
	return isBucket
}

// Entry is what the name of a backup says about it. A file with another name has only a Location and a Size.
type Entry struct {
	// Location is an absolute path, or a URL.
	Location string    `json:"location"`
	Name     string    `json:"name"`
	Time     time.Time `json:"time,omitzero"`
	// CA is the beginning of the fingerprint of the cluster's CA. It is empty for a plain snapshot.
	CA          string     `json:"ca,omitempty"`
	EtcdCluster cluster.ID `json:"etcdCluster,omitempty"`
	Size        int64      `json:"size"`
	Encrypted   bool       `json:"encrypted"`
	// Verified is false for an upload that was never read back, which does not count as a backup.
	Verified bool `json:"verified"`
}

func shortCA(fingerprint string) string {
	digits := strings.TrimPrefix(fingerprint, "sha256:")
	return digits[:min(len(digits), caDigits)]
}

// nameOf puts the identity in the name, so that listing and pruning need no private key.
func nameOf(m *Manifest, encrypted bool) string {
	name := fmt.Sprintf("%s%s-%s-%s.tar.gz",
		namePrefix, m.Time.UTC().Format(timeLayout), shortCA(m.Cluster.CA), m.Etcd.ClusterID)
	if encrypted {
		name += ".age"
	}
	return name
}

// The patterns are compiled when they are first needed, since every command would otherwise pay for them.
var (
	backupName = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^backup-([0-9T.]+Z)-([0-9a-f]{12})-([0-9a-f]{1,16})\.tar\.gz(\.age)?$`)
	})
	snapshotName = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^etcd-([0-9a-f]{1,16})-([0-9T]+Z)\.db$`)
	})
)

// parseName recognises the names of backups, and of the snapshots that other commands save before a change.
func parseName(name string) (Entry, bool) {
	entry := Entry{Name: name}
	var when, id string
	if match := backupName().FindStringSubmatch(name); match != nil {
		when, entry.CA, id, entry.Encrypted = match[1], match[2], match[3], match[4] != ""
	} else if match := snapshotName().FindStringSubmatch(name); match != nil {
		id, when = match[1], match[2]
	}
	var err error
	entry.Time, err = time.Parse("20060102T150405Z", when) // It accepts a fraction of a second too.
	return entry, err == nil && entry.EtcdCluster.UnmarshalText([]byte(id)) == nil
}

// IsBackup is false for a plain snapshot.
func (e Entry) IsBackup() bool { return e.CA != "" }

// sameCluster needs both marks. Clusters that were built alike on separate networks have the same etcd cluster ID,
// and a copy that was restored from another's backup has its CA.
func (e Entry) sameCluster(other Entry) bool {
	return e.CA == other.CA && e.EtcdCluster == other.EtcdCluster
}

// List returns the backups and snapshots in a store, oldest first.
func List(ctx context.Context, store Store) ([]Entry, error) {
	objects, err := store.list(ctx)
	if err != nil {
		return nil, err
	}
	var entries []Entry
	for _, o := range objects {
		entry, ok := parseName(o.name)
		if ok {
			entry.Location, entry.Size, entry.Verified = store.locate(o.name), o.size, o.verified
			entries = append(entries, entry)
		}
	}
	slices.SortFunc(entries, func(a, b Entry) int {
		return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.Name, b.Name))
	})
	return entries, nil
}
