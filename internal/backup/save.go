package backup

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"filippo.io/age"

	"github.com/kubectlcp/kubectl-cp/internal/progress"
)

// Destination says where backups go, and how.
type Destination struct {
	Store Store
	// Recipients are the public keys to encrypt to. With none, the archive is not encrypted.
	Recipients []age.Recipient
	// Keep is how many of one cluster's backups [Destination.Prune] leaves. Zero is all.
	Keep int
}

// Save streams a backup to the store, reads it back, and only then lets it count. snapshot writes etcd's snapshot.
//
// The manifest's revision must be one that the member had reached before. Save makes it exact, and adds the checksums.
func (d Destination) Save(
	ctx context.Context, m *Manifest, snapshot func(context.Context, io.Writer) error,
) (_ Entry, err error) {
	m.Time = m.Time.UTC().Truncate(time.Millisecond)
	entry, ok := parseName(nameOf(m, len(d.Recipients) > 0))
	if !ok {
		return Entry{}, unfit(errors.New("the cluster's CA is not known"))
	}
	pending, err := d.Store.create(ctx, entry.Name)
	if err != nil {
		return Entry{}, err
	}
	defer func() {
		if err != nil {
			pending.discard()
		}
	}()

	sent := sha256.New()
	count := writerFunc(func(data []byte) (int, error) {
		entry.Size += int64(len(data))
		return len(data), nil
	})
	identities, err := d.stream(ctx, io.MultiWriter(pending, sent, count), m, snapshot)
	if err != nil {
		return Entry{}, err
	}
	sum := hex.EncodeToString(sent.Sum(nil))
	if err := readBack(ctx, pending, identities, sum); err != nil {
		return Entry{}, err
	}
	entry.Location, entry.Verified = d.Store.locate(entry.Name), true
	return entry, pending.commit(sum)
}

func (d Destination) stream(
	ctx context.Context, w io.Writer, m *Manifest, snapshot func(context.Context, io.Writer) error,
) ([]age.Identity, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	from, to := io.Pipe()
	defer func() { _ = from.Close() }()
	go func() { to.CloseWithError(snapshot(ctx, to)) }()
	return write(w, m, from, d.Recipients)
}

// readBack takes what the store holds through all that a restore would, short of writing the snapshot to a disk.
func readBack(ctx context.Context, pending upload, identities []age.Identity, sum string) error {
	stored, err := pending.finish()
	if err != nil {
		return err
	}
	defer func() { _ = stored.Close() }()
	slow := time.AfterFunc(2*time.Second, func() { progress.Report(ctx, "reading it back") })
	defer slow.Stop()

	received := sha256.New()
	r := reader{identities: identities, sink: func(int64) (io.Writer, error) { return io.Discard, nil }}
	_, err = r.read(io.TeeReader(until(ctx, stored), received))
	if err == nil && hex.EncodeToString(received.Sum(nil)) != sum {
		err = fmt.Errorf("%w: it is not what was written", ErrDamaged)
	}
	if err != nil {
		return fmt.Errorf("read the backup back: %w", err)
	}
	return nil
}

// until ends the reading of a file with the context.
func until(ctx context.Context, source io.Reader) io.Reader {
	return readerFunc(func(data []byte) (int, error) {
		if ctx.Err() != nil {
			return 0, context.Cause(ctx)
		}
		return source.Read(data)
	})
}

// Expired returns the entries that a new backup displaces. They are in the order of [List], and may include it.
//
// Only older ones count and go, so two runs at once cannot delete each other's, and a wrong clock cannot cost the
// newest. An upload that was never verified takes no place among those that are kept, and goes once it is older than
// all of them.
func (d Destination) Expired(entries []Entry, latest Entry) []Entry {
	if d.Keep <= 0 {
		return nil
	}
	var expired []Entry
	kept := 1
	for _, entry := range slices.Backward(entries) {
		isRunning := !entry.Verified && latest.Time.Sub(entry.Time) < abandonedAfter
		switch {
		case !entry.sameCluster(latest) || !entry.Time.Before(latest.Time) || isRunning:
		case kept >= d.Keep:
			expired = append(expired, entry)
		case entry.Verified:
			kept++
		}
	}
	slices.Reverse(expired)
	return expired
}

// Preview returns the backups that would be pruned if the cluster in the manifest were backed up now.
// It also shows that the store can be reached.
func (d Destination) Preview(ctx context.Context, m *Manifest) ([]Entry, error) {
	entries, err := List(ctx, d.Store)
	if isMissingDir(err) {
		return nil, nil
	}
	next, _ := parseName(nameOf(m, false))
	return d.Expired(entries, next), err
}

// Prune deletes what a backup that [Destination.Save] has returned displaces, and what killed runs have left.
func (d Destination) Prune(ctx context.Context, latest Entry) (deleted []Entry, err error) {
	if d.Keep > 0 {
		entries, err := List(ctx, d.Store)
		if err != nil {
			return nil, err
		}
		for _, entry := range d.Expired(entries, latest) {
			if err := d.Store.remove(ctx, entry.Name); err != nil {
				return deleted, err
			}
			deleted = append(deleted, entry)
		}
	}
	return deleted, d.Store.removeAbandoned(ctx, func(name string) bool {
		entry, ok := parseName(name)
		return ok && entry.sameCluster(latest)
	})
}
