package lab

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
)

const (
	// AptSources is where a host that has Kubernetes from packages names their repository.
	AptSources    = "/etc/apt/sources.list.d/kubernetes.list"
	aptRepository = "/srv/apt"
)

// repositoryPath is that of a minor release in Kubernetes' own repositories.
func repositoryPath(version string) string {
	return "core:/stable:/" + version[:strings.LastIndexByte(version, '.')] + "/deb"
}

// packages builds a repository for each release, with kubeadm and the kubelet where Kubernetes' own packages have them.
func (b *builder) packages(ctx context.Context, releases ...string) (string, error) {
	var inputs []string
	for _, release := range releases {
		inputs = append(inputs, filepath.Base(release))
	}
	return b.cached(ctx, "packages", inputs, func(dir string) error {
		for _, release := range releases {
			version, err := kubeadmVersion(ctx, release)
			if err != nil {
				return err
			}
			repository := filepath.Join(dir, repositoryPath(version))
			var index []byte
			for _, name := range []string{"kubeadm", "kubelet"} {
				entry, err := buildPackage(ctx, repository, filepath.Join(release, name), version[1:]+"-1.1")
				if err != nil {
					return err
				}
				index = append(index, entry...)
			}
			if err := writeFile(filepath.Join(repository, "Packages"), index, 0o644); err != nil {
				return err
			}
		}
		return nil
	})
}

// buildPackage returns the package's entry in the repository's index.
func buildPackage(ctx context.Context, repository, program, version string) (string, error) {
	name := filepath.Base(program)
	control := fmt.Sprintf("Package: %s\nVersion: %s\nArchitecture: %s\nMaintainer: lab <lab@lab.invalid>\n"+
		"Description: %[1]s, as the lab packs it\n", name, version, runtime.GOARCH)
	tree, file := filepath.Join(repository, name), fmt.Sprintf("%s_%s_%s.deb", name, version, runtime.GOARCH)
	if err := errors.Join(
		writeFile(filepath.Join(tree, "DEBIAN/control"), []byte(control), 0o644),
		copyFile(program, filepath.Join(tree, "usr/bin", name), 0o755),
		run(ctx, "dpkg-deb", "--build", "--root-owner-group", "-Znone", tree, filepath.Join(repository, file)),
		os.RemoveAll(tree),
	); err != nil {
		return "", err
	}
	content, err := os.ReadFile(filepath.Join(repository, file))
	return fmt.Sprintf("%sFilename: ./%s\nSize: %d\nSHA256: %x\n\n",
		control, file, len(content), sha256.Sum256(content)), err
}

// InstallFromPackages makes a host of the previous release one that has its kubeadm and kubelet from apt, held, as
// Kubernetes' documentation has it. The repository is on the host itself, and has the current release too.
func (h *Host) InstallFromPackages(ctx context.Context) error {
	b, err := newBuilder(h.lab.log)
	if err != nil {
		return err
	}
	dir, err := b.packages(ctx, h.lab.record.installed().Kubernetes, h.lab.record.Built.Kubernetes)
	if err != nil {
		return err
	}
	// Unlike file:, the method copy: fills apt's cache as a download would.
	source := fmt.Sprintf("deb [trusted=yes] copy:%s/%s/ /\n", aptRepository, repositoryPath(h.lab.KubernetesVersion()))
	if err := errors.Join(
		run(ctx, "cp", "--recursive", "--no-target-directory", dir, h.path("rootfs", aptRepository)),
		h.WriteFile(AptSources, []byte(source), 0o644),
	); err != nil {
		return err
	}
	// The lab's unit names the kubelet in /usr/local/bin.
	_, err = h.Shell(ctx, `apt-get -qq update; apt-get -qq -y install kubeadm kubelet; apt-mark hold kubeadm kubelet
		ln -sf /usr/bin/kubeadm /usr/bin/kubelet /usr/local/bin/`)
	return err
}
