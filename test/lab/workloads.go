package lab

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
)

const (
	// ValkeyImage is the name of the image that ImportValkey gives a host.
	ValkeyImage   = "localhost/valkey:lab"
	valkeyVersion = "9.0.3"
)

// StartKubeProxy makes Services work on the host.
func (h *Host) StartKubeProxy(ctx context.Context, kubeconfig string) error {
	const path = "/etc/kube-proxy.conf"
	content, err := os.ReadFile(kubeconfig)
	if err = errors.Join(err, h.WriteFile(path, content, 0o600)); err != nil {
		return err
	}
	if err := h.install(unitDir+"kube-proxy.service", 0o644, "kube-proxy.service.tmpl", path); err != nil {
		return err
	}
	return h.enable(ctx, "kube-proxy")
}

// ImportImage gives the host's containerd the images in an archive.
func (h *Host) ImportImage(ctx context.Context, archive string) error {
	content, err := os.ReadFile(archive)
	if err != nil {
		return err
	}
	return h.importArchive(ctx, content)
}

func (h *Host) importArchive(ctx context.Context, archive []byte) error {
	cmd := h.Command(ctx, "ctr", "--namespace", "k8s.io", "images", "import", "-")
	cmd.Stdin = bytes.NewReader(archive)
	_, err := output(cmd, h.Name+": import an image")
	return err
}

// ImportValkey gives the host an image with conda-forge's Valkey, and the shell and sleep that upstream's have too.
func (h *Host) ImportValkey(ctx context.Context) error {
	b, err := newBuilder(h.lab.log)
	if err != nil {
		return err
	}
	dir, err := b.valkey(ctx)
	if err != nil {
		return err
	}
	return h.ImportImage(ctx, filepath.Join(dir, "image.tar"))
}

func (b *builder) valkey(ctx context.Context) (string, error) {
	const shell, sleep = "/bin/sh", "/bin/sleep"
	return b.cached(ctx, "valkey", []string{valkeyVersion, shell, sleep}, func(dir string) error {
		prefix := filepath.Join(dir, "environment")
		if err := condaInstall(ctx, prefix, "valkey-server="+valkeyVersion); err != nil {
			return err
		}
		entries, err := withLibraries(ctx, prefix, prefix+"/bin/valkey-server", prefix+"/bin/valkey-cli", shell, sleep)
		if err != nil {
			return err
		}
		archive, err := imageOf(ValkeyImage, imageConfig{Entrypoint: []string{"valkey-server"}}, entries)
		return errors.Join(err, writeFile(filepath.Join(dir, "image.tar"), archive, 0o644), os.RemoveAll(prefix))
	})
}

var libraryPath = regexp.MustCompile(`(/\S+) \(0x`)

// withLibraries moves what lies under prefix to /usr/local, where the programs' relative search path finds it.
func withLibraries(ctx context.Context, prefix string, programs ...string) ([]tarEntry, error) {
	sources := map[string]string{}
	for _, program := range programs {
		sources["usr/local/bin/"+filepath.Base(program)] = program
		listing, err := output(exec.CommandContext(ctx, "ldd", program), "ldd "+program)
		if err != nil {
			return nil, err
		}
		for _, match := range libraryPath.FindAllStringSubmatch(listing, -1) {
			sources[strings.Replace(filepath.Clean(match[1]), prefix, "/usr/local", 1)[1:]] = match[1]
		}
	}
	var entries []tarEntry
	for name, source := range sources {
		content, err := os.ReadFile(source)
		if err != nil {
			return nil, err
		}
		entries = append(entries, tarEntry{name, content})
	}
	return entries, nil
}
