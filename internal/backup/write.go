package backup

import (
	"archive/tar"
	"bufio"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"filippo.io/age"
	"github.com/klauspost/compress/gzip"

	"github.com/kubectlcp/kubectl-cp/internal/etcd/snapdb"
)

const bufferSize = 256 << 10

func checksumOf(content []byte) Checksum {
	sum := sha256.Sum256(content)
	return Checksum{Size: int64(len(content)), SHA256: hex.EncodeToString(sum[:])}
}

// write streams an archive to w, and completes the manifest with the checksums and the exact revision.
// If there are recipients, it returns an identity that opens this one archive.
func write(w io.Writer, m *Manifest, snapshot io.Reader, recipients []age.Recipient) ([]age.Identity, error) {
	m.Format = Format
	for _, h := range m.Hosts {
		for i := range h.Files {
			h.Files[i].Checksum = checksumOf(h.Files[i].Content)
		}
	}
	if err := m.validate(); err != nil {
		return nil, unfit(err)
	}
	buffered := bufio.NewWriterSize(w, bufferSize)
	encrypted, identities, err := encrypt(buffered, recipients)
	if err != nil {
		return nil, err
	}
	// etcd cannot reuse its pages until the last byte has left, so speed counts for more than size.
	compressed, err := gzip.NewWriterLevel(encrypted, gzip.BestSpeed)
	if err != nil {
		return nil, err
	}
	archive := archiveWriter{tar.NewWriter(compressed), m}
	if err := archive.addEntries(snapshot); err != nil {
		return nil, err
	}
	for _, finish := range []func() error{archive.Close, compressed.Close, encrypted.Close, buffered.Flush} {
		if err := finish(); err != nil {
			return nil, err
		}
	}
	return identities, nil
}

// ErrUnfit means that what was to be backed up would not restore, so another attempt is of no use.
var ErrUnfit = errors.New("no backup can be made")

func unfit(cause error) error { return fmt.Errorf("%w: %w", ErrUnfit, cause) }

type archiveWriter struct {
	*tar.Writer
	manifest *Manifest
}

func (a archiveWriter) addEntries(snapshot io.Reader) error {
	if err := a.add(formatEntry, File{Mode: 0o600, Content: fmt.Appendf(nil, formatText, Format)}); err != nil {
		return err
	}
	for _, h := range a.manifest.Hosts {
		for _, file := range h.Files {
			if err := a.add(h.entryOf(file), file); err != nil {
				return err
			}
		}
	}
	if err := a.addSnapshot(bufio.NewReaderSize(snapshot, bufferSize)); err != nil {
		return err
	}
	text, err := json.MarshalIndent(a.manifest, "", "  ")
	if err != nil {
		return err
	}
	if len(text) >= maxManifestSize {
		return unfit(fmt.Errorf("its manifest is above the limit of %d MiB", maxManifestSize>>20))
	}
	return a.add(manifestEntry, File{Mode: 0o600, Content: append(text, '\n')})
}

func (a archiveWriter) begin(name string, size int64, file File) error {
	return a.WriteHeader(&tar.Header{
		Typeflag: tar.TypeReg,
		Name:     name,
		Size:     size,
		Mode:     int64(file.Mode),
		Uid:      file.UID,
		Gid:      file.GID,
		ModTime:  a.manifest.Time,
	})
}

func (a archiveWriter) add(name string, file File) error {
	if err := a.begin(name, int64(len(file.Content)), file); err != nil {
		return err
	}
	_, err := a.Write(file.Content)
	return err
}

// addSnapshot takes the size, which tar wants first, from the database's first page.
func (a archiveWriter) addSnapshot(snapshot *bufio.Reader) error {
	damaged := func(cause error) error { return unfit(fmt.Errorf("the snapshot is damaged: %w", cause)) }
	head, err := snapshot.Peek(snapdb.HeadSize)
	if err != nil {
		return err
	}
	size, err := snapdb.Size(head)
	switch {
	case err != nil:
		return damaged(err)
	case size > MaxSnapshotSize:
		return unfit(fmt.Errorf("the snapshot is above the limit of %d GiB", MaxSnapshotSize>>30))
	}
	if err := a.begin(snapshotEntry, size, File{Mode: 0o600}); err != nil {
		return err
	}
	scanner := &snapdb.Scanner{Floor: max(a.manifest.Etcd.Revision, 1)}
	if _, err := io.Copy(io.MultiWriter(scanner, a), snapshot); err != nil {
		return err
	}
	summary, err := scanner.Finish()
	if err != nil {
		return damaged(err)
	}
	a.manifest.Snapshot = Checksum{Size: summary.Size, SHA256: summary.SHA256}
	a.manifest.Etcd.Revision = summary.Revision
	return nil
}
