package hostfiles

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/backup"
)

// Root is a [Source] for a host whose file system, or a part of it, is mounted at this directory.
type Root string

// Read implements [Source].
func (r Root) Read(ctx context.Context, patterns []string) (Listing, error) {
	listing := Listing{Links: map[string]string{}}
	for _, pattern := range patterns {
		name, depth := pattern, 0
		if dir, ok := strings.CutSuffix(pattern, "/*"); ok {
			name, depth = dir, 1
		} else if dir, ok := strings.CutSuffix(pattern, "/"); ok {
			name, depth = dir, maxDepth
		}
		w := walk{root: r, listing: &listing, notesLinks: depth == 1}
		if err := w.read(name, depth); err != nil {
			return Listing{}, err
		}
	}
	return listing, ctx.Err()
}

func (r Root) local(name string) string { return filepath.Join(string(r), filepath.FromSlash(name)) }

// resolve follows links as the host would. The system would look for an absolute target outside the mount.
func (r Root) resolve(name string) (string, error) {
	const maxLinks = 40
	resolved, links := "/", 0
	for rest := strings.Split(name, "/"); len(rest) > 0; {
		next := path.Join(resolved, rest[0])
		rest = rest[1:]
		target, err := os.Readlink(r.local(next))
		if err != nil {
			resolved = next
			continue
		}
		if links++; links > maxLinks {
			return "", fs.ErrNotExist
		}
		if path.IsAbs(target) {
			resolved = "/"
		}
		rest = append(strings.Split(target, "/"), rest...)
	}
	return resolved, nil
}

// walk finds the files of one pattern.
type walk struct {
	root       Root
	listing    *Listing
	notesLinks bool

	found []foundFile
	count int
	size  int64
}

type foundFile struct {
	name, local string
	info        fs.FileInfo
}

func (w *walk) read(name string, depth int) error {
	if err := w.visit(name, depth); err != nil {
		return err
	}
	if w.count > maxDirFiles || w.size > maxDirSize {
		w.listing.Oversized = append(w.listing.Oversized, name)
		return nil
	}
	for _, found := range w.found {
		if depth > 0 && found.name == name { // A pattern for a directory matches no file.
			continue
		}
		if found.info.Size() > backup.MaxFileSize {
			w.listing.Oversized = append(w.listing.Oversized, found.name)
			continue
		}
		content, err := os.ReadFile(found.local)
		if errors.Is(err, fs.ErrNotExist) { // It has just been renamed away.
			continue
		}
		if err != nil {
			return err
		}
		file := backup.File{Path: found.name, Mode: found.info.Mode().Perm(), Content: content}
		file.UID, file.GID = owner(found.info)
		w.listing.Files = append(w.listing.Files, file)
	}
	return nil
}

func (w *walk) visit(name string, depth int) error {
	resolved, err := w.root.resolve(name)
	var info fs.FileInfo
	if err == nil {
		info, err = os.Stat(w.root.local(resolved))
	}
	switch {
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%w; run this as root", err)
	case err != nil, w.count > maxDirFiles:
	case info.Mode().IsRegular():
		w.found = append(w.found, foundFile{name, w.root.local(resolved), info})
		w.count++
		if info.Size() <= backup.MaxFileSize {
			w.size += info.Size()
		}
	case info.IsDir() && depth > 0:
		return w.visitDir(name, resolved, depth)
	}
	return nil
}

func (w *walk) visitDir(name, resolved string, depth int) error {
	entries, err := os.ReadDir(w.root.local(resolved))
	for _, entry := range entries {
		inner := path.Join(name, entry.Name())
		if w.notesLinks && entry.Type() == fs.ModeSymlink {
			w.noteLink(inner)
		}
		if path.Ext(inner) != ".log" {
			err = errors.Join(err, w.visit(inner, depth-1))
		}
	}
	return err
}

func (w *walk) noteLink(name string) {
	target, err := w.root.resolve(name)
	if err != nil {
		return
	}
	if info, err := os.Stat(w.root.local(target)); err == nil && info.IsDir() {
		w.listing.Links[name] = target
	}
}
