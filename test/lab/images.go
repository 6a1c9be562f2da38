package lab

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"debug/elf"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"strings"
)

func kubeadmVersion(ctx context.Context, kubernetes string) (string, error) {
	cmd := exec.CommandContext(ctx, filepath.Join(kubernetes, "kubeadm"), "version", "-o", "short")
	out, err := output(cmd, "kubeadm version")
	return strings.TrimSpace(out), err
}

// imageNames maps each component to the image that kubeadm will ask for. Nothing is pulled.
func imageNames(ctx context.Context, kubernetes string) (map[string]string, error) {
	version, err := kubeadmVersion(ctx, kubernetes)
	if err != nil {
		return nil, err
	}
	out, err := output(exec.CommandContext(ctx, filepath.Join(kubernetes, "kubeadm"),
		"config", "images", "list", "--kubernetes-version", version), "kubeadm config images list")
	if err != nil {
		return nil, err
	}
	names := map[string]string{}
	for _, name := range strings.Fields(out) {
		component, _, _ := strings.Cut(path.Base(name), ":")
		names[component] = name
	}
	return names, nil
}

// importImages fills root's containerd store, so that no host has to.
func (b *builder) importImages(
	ctx context.Context, root string, names map[string]string, kubernetes, etcd string,
) error {
	dir := filepath.Join(root, "images")
	pause := filepath.Join(dir, "pause")
	if err := buildStatic(ctx, filepath.Join(b.repository, "test"), "./lab/cmd/pause", pause); err != nil {
		return err
	}
	for component, programs := range map[string][]string{
		"kube-apiserver":          {filepath.Join(kubernetes, "kube-apiserver")},
		"kube-controller-manager": {filepath.Join(kubernetes, "kube-controller-manager")},
		"kube-scheduler":          {filepath.Join(kubernetes, "kube-scheduler")},
		"pause":                   {pause},
		"etcd": {
			filepath.Join(etcd, "etcd"), filepath.Join(etcd, "etcdctl"), filepath.Join(etcd, "etcdutl"),
		},
	} {
		archive, err := image(names[component], programs)
		if err != nil {
			return fmt.Errorf("make the %s image: %w", component, err)
		}
		if err := writeFile(filepath.Join(dir, component+".tar"), archive, 0o644); err != nil {
			return err
		}
	}
	script, err := files.ReadFile("files/import-images.sh")
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, "unshare", "--mount", "--net", "--pid", "--kill-child",
		"--mount-proc="+filepath.Join(root, "proc"), "chroot", root, "/bin/sh", "-c", string(script))
	cmd.Env = []string{hostPath}
	if _, err := output(cmd, "import the images"); err != nil {
		return err
	}
	return os.RemoveAll(dir)
}

// image returns a one-layer image archive that runs programs[0]. Like the upstream images, it has no shell.
func image(name string, programs []string) ([]byte, error) {
	entries := []tarEntry{{name: "tmp/"}}
	for _, program := range programs {
		content, err := os.ReadFile(program)
		if err != nil {
			return nil, err
		}
		entries = append(entries, tarEntry{"usr/local/bin/" + filepath.Base(program), content})
	}
	loader, err := dynamicLoader(entries[1].content)
	if err != nil {
		return nil, err
	}
	config := imageConfig{Entrypoint: []string{"/" + entries[1].name}}
	return imageOf(name, config, append(entries, loader...))
}

// imageConfig is the part of an OCI image's configuration that the lab sets.
type imageConfig struct {
	Entrypoint, Env []string
	User            string `json:",omitempty"`
	StopSignal      string `json:",omitempty"`
}

// imageOf returns an image archive with one layer, in the format of `docker save`.
func imageOf(name string, config imageConfig, entries []tarEntry) ([]byte, error) {
	layer, err := tarOf(entries)
	if err != nil {
		return nil, err
	}
	if config.Env == nil {
		config.Env = []string{"PATH=/usr/local/bin"}
	}
	description, err := json.Marshal(object{
		"architecture": runtime.GOARCH,
		"os":           "linux",
		"config":       config,
		"rootfs":       object{"type": "layers", "diff_ids": []string{fmt.Sprintf("sha256:%x", sha256.Sum256(layer))}},
	})
	if err != nil {
		return nil, err
	}
	const manifest = `[{"Config": "config.json", "RepoTags": [%q], "Layers": ["layer.tar"]}]`
	return tarOf([]tarEntry{
		{"manifest.json", fmt.Appendf(nil, manifest, name)},
		{"config.json", description},
		{"layer.tar", layer},
	})
}

// dynamicLoader returns the loader that program names, if any: conda-forge's
// servers link no library, but are position-independent and so need one.
func dynamicLoader(program []byte) ([]tarEntry, error) {
	file, err := elf.NewFile(bytes.NewReader(program))
	if err != nil {
		return nil, err
	}
	for _, segment := range file.Progs {
		if segment.Type != elf.PT_INTERP {
			continue
		}
		raw, err := io.ReadAll(segment.Open())
		if err != nil {
			return nil, err
		}
		name := strings.TrimRight(string(raw), "\x00")
		content, err := os.ReadFile(name)
		return []tarEntry{{strings.TrimPrefix(name, "/"), content}}, err
	}
	return nil, nil
}

// A tarEntry is a directory if its name ends in a slash.
type tarEntry struct {
	name    string
	content []byte
}

func tarOf(entries []tarEntry) ([]byte, error) {
	var out bytes.Buffer
	archive := tar.NewWriter(&out)
	for _, entry := range entries {
		header := &tar.Header{Name: entry.name, Mode: 0o755, Size: int64(len(entry.content))}
		if err := archive.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := archive.Write(entry.content); err != nil {
			return nil, err
		}
	}
	err := archive.Close()
	return out.Bytes(), err
}
