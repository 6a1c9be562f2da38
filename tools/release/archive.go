package main

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// entry is a file, or a symbolic link if it has a target.
type entry struct {
	name, target string
	mode         fs.FileMode
	content      []byte
}

// fixedTime is the earliest that a zip file can hold.
func fixedTime() time.Time { return time.Date(1980, time.January, 1, 0, 0, 0, 0, time.UTC) }

func tarOf(entries []entry) ([]byte, error) {
	var out bytes.Buffer
	archive := tar.NewWriter(&out)
	for _, e := range entries {
		header := &tar.Header{
			Name:     e.name,
			Linkname: e.target,
			Mode:     int64(e.mode),
			Size:     int64(len(e.content)),
			ModTime:  fixedTime(),
		}
		if e.target != "" {
			header.Typeflag = tar.TypeSymlink
		}
		if err := archive.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := archive.Write(e.content); err != nil {
			return nil, err
		}
	}
	err := archive.Close()
	return out.Bytes(), err
}

func tarGzOf(entries []entry) ([]byte, error) {
	plain, err := tarOf(entries)
	var out bytes.Buffer
	packer := gzip.NewWriter(&out)
	_, writeErr := packer.Write(plain)
	err = errors.Join(err, writeErr, packer.Close())
	return out.Bytes(), err
}

func zipOf(entries []entry) ([]byte, error) {
	var out bytes.Buffer
	archive := zip.NewWriter(&out)
	for _, e := range entries {
		header := &zip.FileHeader{Name: e.name, Method: zip.Deflate, Modified: fixedTime()}
		header.SetMode(e.mode)
		file, err := archive.CreateHeader(header)
		if err == nil {
			_, err = file.Write(e.content)
		}
		if err != nil {
			return nil, err
		}
	}
	err := archive.Close()
	return out.Bytes(), err
}

// writeArchives puts no link into an archive, since krew refuses those.
func (r *release) writeArchives(baseURL string) error {
	license, err := os.ReadFile(filepath.Join(r.root, "LICENSE"))
	if err != nil {
		return err
	}
	var (
		sums      []byte
		platforms []platform
	)
	for _, b := range r.builds {
		bin, suffix, pack := program, ".tar.gz", tarGzOf
		if b.os == "windows" {
			bin, suffix, pack = program+".exe", ".zip", zipOf
		}
		name := fmt.Sprintf("kubectl-cp_%s_%s_%s%s", r.version, b.os, b.arch, suffix)
		archive, err := pack([]entry{
			{name: bin, mode: 0o755, content: b.binary},
			{name: "LICENSE", mode: 0o644, content: license},
		})
		if err = errors.Join(err, r.write(name, archive)); err != nil {
			return err
		}
		sum := fmt.Sprintf("%x", sha256.Sum256(archive))
		sums = fmt.Appendf(sums, "%s  %s\n", sum, name)
		p := platform{URI: strings.TrimSuffix(baseURL, "/") + "/" + name, SHA256: sum, Bin: bin}
		p.Selector.MatchLabels = map[string]string{"os": b.os, "arch": b.arch}
		platforms = append(platforms, p)
	}
	return errors.Join(r.write("checksums.txt", sums), r.writeIndex(platforms))
}
