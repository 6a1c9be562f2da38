package lab

import (
	"bytes"
	"embed"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"text/template"
)

// The Go sources are here only to be hashed, so that a changed recipe rebuilds the hosts' file system.
//
//go:embed files rootfs.go images.go cmd/pause/main.go
var files embed.FS

func render(name string, data any) ([]byte, error) {
	functions := template.FuncMap{
		"dir":        filepath.Dir,
		"memberName": func(h *Host) string { return Kubespray.on(h).Name },
	}
	parsed, err := template.New(filepath.Base(name)).Funcs(functions).ParseFS(files, "files/"+name)
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	err = parsed.Execute(&out, data)
	return out.Bytes(), err
}

// renderTo renders one of the lab's files to a path on the machine.
func renderTo(path, name string, data any) error {
	content, err := render(name, data)
	if err != nil {
		return err
	}
	return writeFile(path, content, 0o600)
}

// writeFile replaces path by renaming, so that readers never see half a file
// and other hard links to the old file keep their content.
func writeFile(path string, data []byte, mode fs.FileMode) error {
	return replaceFile(path, bytes.NewReader(data), mode)
}

func copyFile(from, to string, mode fs.FileMode) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	return errors.Join(replaceFile(to, source, mode), source.Close())
}

func replaceFile(path string, content io.Reader, mode fs.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), ".partial-")
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	if err := errors.Join(err, file.Chmod(mode), file.Close()); err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	return os.Rename(file.Name(), path)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
