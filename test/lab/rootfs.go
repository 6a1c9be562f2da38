package lab

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

const debianPackages = "systemd,systemd-sysv,dbus,containerd,runc,containernetworking-plugins,openssh-server,sudo," +
	"iproute2,iptables,conntrack,procps,haproxy,keepalived,nginx,libnginx-mod-stream,socat,curl,ca-certificates," +
	"util-linux,mount"

// debian installs a plain Debian system, from the machine's own mirror where the machine is Debian too.
func (b *builder) debian(ctx context.Context) (string, error) {
	const ownSources = "/etc/apt/sources.list.d/debian.sources"
	suite := "bookworm"
	var mirrors []string
	sources, err := os.ReadFile(ownSources)
	if err == nil {
		suite = "" // The sources name it.
		mirrors = []string{ownSources}
	}
	return b.cached(ctx, "debian", []string{debianPackages, suite, string(sources)}, func(dir string) error {
		// In a mount namespace of its own, a killed build leaves no mount behind.
		return run(ctx, "unshare", append([]string{
			"--mount", "mmdebstrap", "--variant=apt", "--include=" + debianPackages,
			"--dpkgopt=force-unsafe-io", suite, dir,
		}, mirrors...)...)
	})
}

// host makes what every host starts from: the file system in "root", and containerd's store in "containerd".
func (b *builder) host(ctx context.Context, debian, kubernetes, etcd string) (string, error) {
	inputs := []string{filepath.Base(debian), filepath.Base(kubernetes), filepath.Base(etcd)}
	for _, recipe := range []string{"files/host", "files/import-images.sh", "rootfs.go", "images.go", "cmd/pause"} {
		if err := eachFile(recipe, func(name string, content []byte) error {
			inputs = append(inputs, name, string(content))
			return nil
		}); err != nil {
			return "", err
		}
	}
	return b.cached(ctx, "host", inputs, func(dir string) error {
		root := filepath.Join(dir, "root")
		if err := run(ctx, "cp", "--archive", "--link", debian, root); err != nil {
			return err
		}
		images, err := imageNames(ctx, kubernetes)
		if err != nil {
			return err
		}
		if err := errors.Join(
			installHostFiles(root, kubernetes, images["pause"]),
			chooseUnits(root),
			removeUnwantedFiles(root),
		); err != nil {
			return err
		}
		if err := b.importImages(ctx, root, images, kubernetes, etcd); err != nil {
			return err
		}
		return os.Rename(filepath.Join(root, "var/lib/containerd"), filepath.Join(dir, "containerd"))
	})
}

func eachFile(dir string, do func(name string, content []byte) error) error {
	return fs.WalkDir(files, dir, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := files.ReadFile(name)
		if err != nil {
			return err
		}
		return do(name, content)
	})
}

func installHostFiles(root, kubernetes, pauseImage string) error {
	for _, program := range []string{"kubeadm", "kubelet", "kubectl", "kube-proxy"} {
		target := filepath.Join(root, "usr/local/bin", program)
		if err := os.Link(filepath.Join(kubernetes, program), target); err != nil {
			return err
		}
	}
	return eachFile("files/host", func(name string, content []byte) error {
		mode := fs.FileMode(0o644)
		if bytes.HasPrefix(content, []byte("#!")) {
			mode = 0o755
		}
		content = bytes.ReplaceAll(content, []byte("@PAUSE_IMAGE@"), []byte(pauseImage))
		return writeFile(filepath.Join(root, strings.TrimPrefix(name, "files/host")), content, mode)
	})
}

// chooseUnits masks what would touch the machine's devices and kernel, or waste its time.
func chooseUnits(root string) error {
	units := filepath.Join(root, "etc/systemd/system")
	wanted := filepath.Join(units, "multi-user.target.wants")
	errs := []error{
		os.Remove(filepath.Join(wanted, "haproxy.service")),
		os.Remove(filepath.Join(wanted, "keepalived.service")),
		os.Remove(filepath.Join(wanted, "nginx.service")),
		os.Symlink("../kubelet.service", filepath.Join(wanted, "kubelet.service")),
	}
	for _, unit := range []string{
		"systemd-udevd.service", "systemd-modules-load.service", "systemd-binfmt.service", "systemd-sysctl.service",
		"systemd-timesyncd.service", "systemd-random-seed.service", "systemd-pstore.service",
		"systemd-journald-audit.socket", "proc-sys-fs-binfmt_misc.automount",
		"sys-kernel-debug.mount", "sys-kernel-tracing.mount", "sys-kernel-config.mount",
		"getty.target", "console-getty.service", "e2scrub_reap.service",
		"apt-daily.timer", "apt-daily-upgrade.timer", "e2scrub_all.timer", "fstrim.timer",
	} {
		errs = append(errs, os.Symlink("/dev/null", filepath.Join(units, unit)))
	}
	return errors.Join(errs...)
}

func removeUnwantedFiles(root string) error {
	patterns := []string{
		// Hosts must not share an identity.
		"etc/ssh/ssh_host_*", "var/lib/dbus/machine-id",
		// These name addresses outside the lab, as resolv.conf does.
		"etc/apt/sources.list", "etc/apt/sources.list.d/*",
		// Only a host that runs one of these programs has a configuration for it.
		"etc/nginx", "etc/keepalived",
	}
	errs := []error{writeFile(filepath.Join(root, "etc/resolv.conf"), nil, 0o644)}
	for _, pattern := range patterns {
		matches, err := fs.Glob(os.DirFS(root), pattern)
		errs = append(errs, err)
		for _, match := range matches {
			errs = append(errs, os.RemoveAll(filepath.Join(root, match)))
		}
	}
	return errors.Join(errs...)
}
