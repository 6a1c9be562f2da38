package etcddata

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/etcd/datadir"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// markerFormat is the content of member/restored-by: its version, the restore's ID, and the first revision.
const markerFormat = "v1 %s %d"

// Folder is a member's present data, or the data that a restore has kept.
type Folder struct {
	host   Host
	suffix string
}

// Folder returns the data that the restore with that ID has kept. With an empty ID it is the present data.
func (h Host) Folder(keptBy string) Folder {
	if keptBy == "" {
		return Folder{host: h}
	}
	return Folder{host: h, suffix: ".before-" + keptBy}
}

type segment struct {
	file       string
	firstIndex uint64
	written    time.Time
}

// segments lists the files of the log, the oldest first.
func (f Folder) segments(ctx context.Context) ([]segment, error) {
	out, err := f.host.Run(ctx, f.host.command("segments", f.suffix))
	if err != nil {
		return nil, err
	}
	var segments []segment
	for line := range strings.Lines(string(out)) {
		written, file, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "\t")
		seconds, _ := strconv.ParseInt(written, 10, 64)
		index, ok := datadir.FirstIndex(path.Base(file))
		if ok {
			segments = append(segments, segment{file: file, firstIndex: index, written: time.Unix(seconds, 0)})
		}
	}
	if len(segments) == 0 {
		return nil, errors.New("it has no data")
	}
	return segments, nil
}

// ReadLog says how far the log goes. It copies the end of the log into a directory under scratch for a moment.
func (f Folder) ReadLog(ctx context.Context, scratch string) (*cluster.RaftLog, error) {
	segments, err := f.segments(ctx)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(scratch, "log")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	var files []string
	var log cluster.RaftLog
	// A segment that has just been begun has no entry.
	for i := len(segments) - 1; i >= 0 && log.LastIndex == 0; i-- {
		file, err := f.download(ctx, segments[i].file, dir)
		if err != nil {
			return nil, err
		}
		files = append([]string{file}, files...)
		log, err = datadir.ReadLog(files)
		if err != nil {
			return nil, err
		}
	}
	if log.LastIndex == 0 {
		return nil, errors.New("its log is empty")
	}
	log.Written = segments[len(segments)-1].written
	return &log, nil
}

// CopyDatabase copies the database into dir as it is, and returns the copy's path.
func (f Folder) CopyDatabase(ctx context.Context, dir string) (string, error) {
	return f.download(ctx, path.Join(f.host.DataDir, "member"+f.suffix, "snap/db"), dir)
}

// Copy is [Folder.CopyDatabase] with every write that the log has besides. No member may be running on the folder.
func (f Folder) Copy(ctx context.Context, dir string) (string, error) {
	database, err := f.CopyDatabase(ctx, dir)
	if err != nil {
		return "", err
	}
	header, err := datadir.ReadHeader(database)
	if err != nil {
		return "", &DamagedError{err}
	}
	segments, err := f.segments(ctx)
	if err != nil {
		return "", err
	}
	for len(segments) > 1 && segments[1].firstIndex <= header.AppliedIndex+1 {
		segments = segments[1:]
	}
	var files []string
	for _, segment := range segments {
		file, err := f.download(ctx, segment.file, dir)
		if err != nil {
			return "", err
		}
		defer func() { _ = os.Remove(file) }()
		files = append(files, file)
	}
	if _, err := datadir.Replay(database, files); err != nil {
		return "", &DamagedError{err}
	}
	return database, nil
}

// DamagedError means that a folder arrived whole, and cannot be used.
type DamagedError struct{ error }

// download compresses, since a segment is 64 MB of mostly zeros. gzip's checksum also shows a copy that was cut short.
func (f Folder) download(ctx context.Context, remote, dir string) (string, error) {
	local, err := os.OpenFile(filepath.Join(dir, path.Base(remote)), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return "", err
	}
	reader, writer := io.Pipe()
	defer func() { _ = reader.Close() }()
	go func() {
		_, err := f.host.Run(ctx, host.Command{Script: `gzip -1 <"$1"`, Args: []string{remote}, Stdout: writer})
		_ = writer.CloseWithError(err)
	}()
	plain, err := gzip.NewReader(reader)
	if err == nil {
		_, err = io.Copy(local, plain)
	}
	if err := errors.Join(err, local.Close()); err != nil {
		return "", fmt.Errorf("copy %s: %w", remote, err)
	}
	return local.Name(), nil
}

// Stage sends a data directory of this machine to the host, where it waits beside the present data.
func (h Host) Stage(ctx context.Context, id, dir string, revision int64) error {
	reader, writer := io.Pipe()
	defer func() { _ = reader.Close() }()
	go func() { _ = writer.CloseWithError(pack(writer, dir, fmt.Sprintf(markerFormat+"\n", id, revision))) }()
	command := h.command("stage", id)
	command.Stdin = reader
	_, err := h.Change(ctx, command)
	return err
}

func pack(w io.Writer, dir, marker string) error {
	compressed, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // It fails only for a level that does not exist.
	archive := tar.NewWriter(compressed)
	if err := archive.AddFS(os.DirFS(dir)); err != nil {
		return err
	}
	header := &tar.Header{Name: "member/restored-by", Mode: 0o600, Size: int64(len(marker)), ModTime: time.Now()}
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	_, err := io.WriteString(archive, marker)
	return errors.Join(err, archive.Close(), compressed.Close())
}
