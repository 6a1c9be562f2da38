package lab

import (
	"context"
	"os/exec"
	"path/filepath"
	"slices"
)

// The images of what runs in front of the apiservers. They are made from the Debian packages on the hosts.
const (
	nginxImage   = "localhost/nginx:lab"
	haproxyImage = "localhost/haproxy:lab"
	kubeVIPImage = "localhost/kube-vip:lab"
)

// debianImage returns an image archive with a shell, these binaries of the hosts, their libraries and extra entries.
func (l *Lab) debianImage(
	ctx context.Context, name string, config imageConfig, extra []tarEntry, binaries ...string,
) ([]byte, error) {
	binaries = append(binaries, "/bin/sh")
	entries, err := filesToRun(ctx, filepath.Join(l.record.Built.Host, "root"), binaries...)
	if err != nil {
		return nil, err
	}
	config.Env = []string{hostPath}
	return imageOf(name, config, append(entries, extra...))
}

// filesToRun returns the binaries and their libraries from the file system at root, each at its own path.
func filesToRun(ctx context.Context, root string, binaries ...string) ([]tarEntry, error) {
	listing, err := output(exec.CommandContext(ctx, "chroot", append([]string{root, "ldd"}, binaries...)...), "ldd")
	if err != nil {
		return nil, err
	}
	paths := slices.Clone(binaries)
	for _, match := range libraryPath.FindAllStringSubmatch(listing, -1) {
		paths = append(paths, match[1])
	}
	slices.Sort(paths)
	var entries []tarEntry
	for _, path := range slices.Compact(paths) {
		// Many of the paths are symbolic links, which must be resolved inside root.
		content, err := output(exec.CommandContext(ctx, "chroot", root, "cat", path), "read "+path)
		if err != nil {
			return nil, err
		}
		entries = append(entries, tarEntry{path[1:], []byte(content)})
	}
	return entries, nil
}

// importNginx gives the hosts an image that, like the official one, reads /etc/nginx/nginx.conf and has a shell.
func (l *Lab) importNginx(ctx context.Context, hosts []*Host) error {
	// The official image has the stream module built in, so Kubespray's configuration does not load it.
	const wrapper = `#!/bin/sh
exec /usr/sbin/nginx -g 'daemon off; load_module /usr/lib/nginx/modules/ngx_stream_module.so;' "$@"
`
	config := imageConfig{Entrypoint: []string{"nginx"}, StopSignal: "SIGQUIT"}
	archive, err := l.debianImage(ctx, nginxImage, config, []tarEntry{
		{"usr/local/bin/nginx", []byte(wrapper)},
		{"etc/passwd", []byte("root:x:0:0::/:\nnobody:x:65534:65534::/:\n")},
		{"etc/group", []byte("root:x:0:\nnogroup:x:65534:\n")},
		{name: "run/"},
		{name: "var/lib/nginx/"},
		{name: "var/log/nginx/"},
	}, "/usr/sbin/nginx", "/usr/lib/nginx/modules/ngx_stream_module.so")
	if err != nil {
		return err
	}
	return each(hosts, func(h *Host) error { return h.importArchive(ctx, archive) })
}

// importHAProxy gives the hosts an image that runs HAProxy as the official one does: unprivileged, as a master with
// one worker, and with a soft stop.
func (l *Lab) importHAProxy(ctx context.Context, hosts []*Host) error {
	config := imageConfig{
		Entrypoint: []string{"haproxy", "-W", "-db", "-f", "/usr/local/etc/haproxy/haproxy.cfg"},
		User:       "99",
		StopSignal: "SIGUSR1",
	}
	archive, err := l.debianImage(ctx, haproxyImage, config, nil, "/usr/sbin/haproxy")
	if err != nil {
		return err
	}
	return each(hosts, func(h *Host) error { return h.importArchive(ctx, archive) })
}
