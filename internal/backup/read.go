package backup

import (
	"archive/tar"
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"filippo.io/age"
	"github.com/klauspost/compress/gzip"

	"github.com/kubectlcp/kubectl-cp/internal/etcd/snapdb"
)

// The reasons for which a backup is refused.
var (
	ErrDamaged     = errors.New("it is damaged")
	ErrNotABackup  = errors.New("it is neither a backup nor a snapshot of etcd")
	ErrNeedsKey    = errors.New("it is encrypted; give the private key with --decrypt-with")
	ErrWrongKey    = errors.New("none of the given keys opens it")
	ErrNewerFormat = errors.New("a newer release of kubectl-cp wrote it")
)

// maxPadding is how many zeros may follow an archive's end. GNU tar pads to 10 KiB.
const maxPadding = 1 << 20

// Contents is a backup or a plain snapshot that has been verified.
type Contents struct {
	// Manifest is nil for a plain snapshot. Its files have their Content.
	Manifest *Manifest
	// SnapshotPath is the snapshot as etcd sent it, with etcd's checksum at its end.
	SnapshotPath   string
	SnapshotSize   int64
	SnapshotSHA256 string
	Revision       int64
}

// reader verifies one backup. The names in an archive are only ever keys of a map, so no archive can choose where
// anything is written.
type reader struct {
	identities []age.Identity
	// sink returns where the snapshot goes, given its size.
	sink func(size int64) (io.Writer, error)

	// fault is the first error of the source or of the sink, which says nothing about the backup.
	fault    error
	contents Contents
	// entries holds what the archive had besides the snapshot.
	entries   map[string][]byte
	filesSize int64
}

func (r *reader) read(source io.Reader) (*Contents, error) {
	err := r.readLayers(bufio.NewReaderSize(readerFunc(func(data []byte) (int, error) {
		n, err := source.Read(data)
		if !errors.Is(err, io.EOF) {
			r.noteFault(err)
		}
		return n, err
	}), bufferSize))
	isExplained := func(known error) bool { return errors.Is(err, known) }
	switch {
	case r.fault != nil:
		return nil, r.fault
	case err == nil:
		return &r.contents, nil
	case slices.ContainsFunc([]error{ErrNotABackup, ErrNeedsKey, ErrWrongKey, ErrNewerFormat, errKey}, isExplained):
		return nil, err
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return nil, fmt.Errorf("%w: it is cut short", ErrDamaged)
	}
	return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
}

func (r *reader) noteFault(err error) {
	if r.fault == nil {
		r.fault = err
	}
}

// readLayers goes by the content and not by the name, so a backup may be renamed, or decrypted with age itself.
func (r *reader) readLayers(stream *bufio.Reader) error {
	stream, err := decrypt(stream, r.identities)
	if err != nil {
		return err
	}
	if begins(stream, "\x1f\x8b") {
		inflated, err := gzip.NewReader(stream)
		if err != nil {
			return err
		}
		stream = bufio.NewReaderSize(inflated, bufferSize)
	}
	head, err := stream.Peek(snapdb.HeadSize)
	switch {
	case snapdb.IsSnapshot(head):
		return r.readSnapshot(stream)
	case begins(stream, formatEntry+"\x00"):
		return r.readArchive(stream)
	case err != nil && !errors.Is(err, io.EOF):
		return err
	}
	return ErrNotABackup
}

func begins(stream *bufio.Reader, prefix string) bool {
	head, _ := stream.Peek(len(prefix))
	return string(head) == prefix
}

func (r *reader) readSnapshot(stream *bufio.Reader) error {
	head, err := stream.Peek(snapdb.HeadSize)
	if err != nil {
		return err
	}
	size, err := snapdb.Size(head)
	switch {
	case err != nil:
		return err
	case size > MaxSnapshotSize:
		return fmt.Errorf("its snapshot is above the limit of %d GiB", MaxSnapshotSize>>30)
	}
	sink, err := r.sink(size)
	if err != nil {
		r.noteFault(err)
		return err
	}
	scanner := &snapdb.Scanner{}
	_, err = io.Copy(io.MultiWriter(scanner, writerFunc(func(data []byte) (int, error) {
		n, err := sink.Write(data)
		r.noteFault(err)
		return n, err
	})), stream)
	if err != nil {
		return err
	}
	summary, err := scanner.Finish()
	r.contents.SnapshotSize, r.contents.SnapshotSHA256 = summary.Size, summary.SHA256
	return err
}

func (r *reader) readArchive(stream io.Reader) error {
	r.entries = map[string][]byte{}
	archive := tar.NewReader(stream)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
		if err := r.readEntry(header, archive); err != nil {
			return err
		}
	}
	// gzip and age each check the stream only when its end is read.
	rest, err := io.ReadAll(io.LimitReader(stream, maxPadding+1))
	if err != nil {
		return err
	}
	if len(rest) > maxPadding || len(bytes.Trim(rest, "\x00")) > 0 {
		return errors.New("something follows the archive's end")
	}
	return r.matchManifest()
}

func (r *reader) readEntry(header *tar.Header, content io.Reader) error {
	name, limit := header.Name, int64(MaxFileSize)
	_, repeated := r.entries[name]
	switch {
	case header.Typeflag != tar.TypeReg || !ValidPath("/"+name):
		return fmt.Errorf("its entry %q is not a plain file inside the archive", name)
	case repeated:
		return fmt.Errorf("it has %q twice", name)
	case name == snapshotEntry:
		r.entries[name] = nil
		return r.readSnapshot(bufio.NewReaderSize(content, bufferSize))
	case name == manifestEntry:
		limit = maxManifestSize
	case name != formatEntry:
		r.filesSize += header.Size
	}
	if header.Size > limit {
		return fmt.Errorf("its entry %q is above the limit of %d MiB", name, limit>>20)
	}
	const ownEntries = 2
	if err := checkFileLimits(len(r.entries)-ownEntries, r.filesSize); err != nil {
		return err
	}
	data, err := io.ReadAll(content)
	r.entries[name] = data
	if err == nil && name == formatEntry {
		return checkFormat(string(data))
	}
	return err
}

func checkFormat(text string) error {
	var format int
	_, err := fmt.Sscanf(text, formatText, &format)
	switch {
	case err != nil || format < 1:
		return ErrNotABackup
	case format > Format:
		return fmt.Errorf("%w, in format %d; this one reads up to format %d", ErrNewerFormat, format, Format)
	}
	return nil
}

// matchManifest requires the archive to hold what its manifest lists, and nothing else.
func (r *reader) matchManifest() error {
	text, found := r.entries[manifestEntry]
	if !found {
		return io.ErrUnexpectedEOF
	}
	m := &Manifest{}
	if err := json.Unmarshal(text, m); err != nil {
		return fmt.Errorf("its manifest: %w", err)
	}
	if err := m.validate(); err != nil {
		return err
	}
	snapshot := Checksum{Size: r.contents.SnapshotSize, SHA256: r.contents.SnapshotSHA256}
	if snapshot.Size == 0 || snapshot != m.Snapshot {
		return errors.New("it lacks the snapshot that its manifest describes")
	}
	for _, h := range m.Hosts {
		for i, file := range h.Files {
			content, found := r.entries[h.entryOf(file)]
			if !found || checksumOf(content) != file.Checksum {
				return fmt.Errorf("%q is missing, or does not match its checksum", h.entryOf(file))
			}
			h.Files[i].Content = content
			delete(r.entries, h.entryOf(file))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(r.entries)) {
		if name != formatEntry && name != snapshotEntry && name != manifestEntry {
			return fmt.Errorf("its manifest does not list %q", name)
		}
	}
	r.contents.Manifest = m
	return nil
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(data []byte) (int, error) { return f(data) }

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(data []byte) (int, error) { return f(data) }
