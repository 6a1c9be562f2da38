package main

import (
	"bytes"
	"encoding/pem"
	"errors"
	"io"
	"io/fs"
	"os"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// writeImage writes an OCI layout as one tar file, which ctr, crane, skopeo and docker all load.
func (r *release) writeImage(name string) error {
	index := mutate.IndexMediaType(empty.Index, types.OCIImageIndex)
	for _, b := range r.builds {
		image, err := r.image(b)
		if err != nil {
			return err
		}
		descriptor := v1.Descriptor{Platform: &v1.Platform{OS: b.os, Architecture: b.arch}}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: descriptor})
	}
	dir, err := os.MkdirTemp("", "kubectl-cp-image")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	path, err := layout.Write(dir, empty.Index)
	if err == nil {
		err = path.AppendIndex(index, layout.WithAnnotations(map[string]string{
			"io.containerd.image.name":          name,
			"org.opencontainers.image.ref.name": name,
		}))
	}
	var entries []entry
	err = errors.Join(err, fs.WalkDir(os.DirFS(dir), ".", func(name string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return err
		}
		content, err := fs.ReadFile(os.DirFS(dir), name)
		entries = append(entries, entry{name: name, mode: 0o644, content: content})
		return err
	}))
	archive, tarErr := tarOf(entries)
	if err = errors.Join(err, tarErr); err != nil {
		return err
	}
	return r.write("kubectl-cp-image.tar", archive)
}

// image holds the program, which has the time zones in it, and the public CAs that a cloud's API needs.
func (r *release) image(b build) (v1.Image, error) {
	s, err := r.source()
	if err != nil {
		return nil, err
	}
	var roots []byte
	for root := range bundle.Roots() {
		if root.Constraint == nil { // A file cannot say that a root is trusted only in part.
			roots = append(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	entries := []entry{
		{name: "etc/passwd", mode: 0o644, content: []byte("kubectl-cp:x:65532:65532::/home:/sbin/nologin\n")},
		{name: "etc/ssl/certs/ca-certificates.crt", mode: 0o644, content: roots},
		{name: "bin/" + program, mode: 0o755, content: b.binary},
	}
	for _, verb := range s.verbs() {
		entries = append(entries, entry{name: "bin/kubectl-cp_" + verb, target: program, mode: 0o777})
	}
	files, err := tarGzOf(entries)
	if err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files)), nil }
	layer, err := tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer))
	if err != nil {
		return nil, err
	}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	base, err = mutate.ConfigFile(base, &v1.ConfigFile{
		OS: b.os, Architecture: b.arch, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint: []string{program}, Env: []string{"PATH=/bin"}, User: "65532:65532",
			Labels: map[string]string{
				"org.opencontainers.image.version":  r.version,
				"org.opencontainers.image.licenses": "Apache-2.0",
			},
		},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layer)
}
