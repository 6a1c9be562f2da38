package lab

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
)

// numbers is an inclusive range of host numbers.
type numbers struct{ first, last int }

// numbersFor keeps the profiles' hosts at addresses that HAProxy and people can rely on.
func numbersFor(name string) numbers {
	fixed := map[string]int{
		bastionHost: 8, "mgmt": 9, "lb": 10,
		"cp1": 11, "cp2": 12, "cp3": 13, "cp4": 14, "cp5": 15,
		"w1": 21, "w2": 22, "w3": 23,
		"e1": 31, "e2": 32, "e3": 33,
	}
	if number, ok := fixed[name]; ok {
		return numbers{number, number}
	}
	return numbers{50, 99}
}

// Boot makes a new host that is ready for kubeadm, and powers it on.
func (l *Lab) Boot(ctx context.Context, name string) (*Host, error) {
	return l.boot(ctx, name, numbersFor(name))
}

func (l *Lab) boot(ctx context.Context, name string, pool numbers) (*Host, error) {
	h, err := l.reserve(ctx, name, pool)
	if err != nil {
		return nil, fmt.Errorf("boot host %s: %w", name, err)
	}
	err = h.createDisk(ctx)
	if err == nil {
		err = errors.Join(l.writeKnownHosts(ctx), h.start(ctx))
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("boot host %s: %w", name, err), h.Destroy())
	}
	return h, nil
}

// reserve claims the name, and the lowest free number in pool.
func (l *Lab) reserve(ctx context.Context, name string, pool numbers) (*Host, error) {
	if !validName(name) {
		return nil, errors.New("not a valid host name")
	}
	held, err := lock(ctx, l.path("hosts.lock"), io.Discard)
	if err != nil {
		return nil, err
	}
	defer func() { _ = held.Close() }()
	taken := map[int]bool{}
	for _, h := range l.Hosts() {
		if h.Name == name {
			return nil, errors.New("it exists already")
		}
		taken[h.number] = true
	}
	for number := pool.first; number <= pool.last; number++ {
		if !taken[number] {
			h := &Host{Name: name, Address: address(number), lab: l, number: number}
			return h, writeFile(h.path("number"), []byte(strconv.Itoa(number)), 0o644)
		}
	}
	return nil, fmt.Errorf("every address from %s to %s is taken", address(pool.first), address(pool.last))
}

func (h *Host) createDisk(ctx context.Context) error {
	for _, dir := range []string{"upper", "work", "rootfs", "kubelet"} {
		if err := os.Mkdir(h.path(dir), 0o755); err != nil {
			return err
		}
	}
	base := h.base()
	if err := mountOverlay(filepath.Join(base, "root"), h.path("upper"), h.path("work"), h.path("rootfs")); err != nil {
		return err
	}
	return errors.Join(
		cloneStore(ctx, filepath.Join(base, "containerd"), h.path("containerd")),
		h.writeIdentity(ctx),
		h.writeBundle())
}

// cloneStore shares the images by hard links. containerd changes only its databases in place.
func cloneStore(ctx context.Context, from, to string) error {
	if err := run(ctx, "cp", "--archive", "--link", from, to); err != nil {
		return err
	}
	for _, database := range []string{
		"io.containerd.metadata.v1.bolt/meta.db",
		"io.containerd.snapshotter.v1.overlayfs/metadata.db",
	} {
		if err := copyFile(filepath.Join(from, database), filepath.Join(to, database), 0o644); err != nil {
			return err
		}
	}
	return nil
}

func (h *Host) writeIdentity(ctx context.Context) error {
	authorized, err := os.ReadFile(h.lab.SSHKey() + ".pub")
	if err != nil {
		return err
	}
	var machineID [16]byte
	_, _ = rand.Read(machineID[:]) // It never fails.
	const cni = `{"cniVersion": "0.4.0", "name": "lab", "plugins": [{"type": "ptp",
  "ipam": {"type": "host-local", "dataDir": "/run/cni-ipam", "subnet": %q, "routes": [{"dst": "0.0.0.0/0"}]}}]}
`
	for path, content := range map[string]string{
		"etc/hostname":                  h.Name + "\n",
		"etc/hosts":                     fmt.Sprintf("127.0.0.1 localhost\n%s %s\n", h.Address, h.Name),
		"etc/machine-id":                fmt.Sprintf("%x\n", machineID),
		"etc/cni/net.d/10-lab.conflist": fmt.Sprintf(cni, podSubnet(h.number)),
		"root/.ssh/authorized_keys":     string(authorized),
	} {
		if err := writeFile(h.path("rootfs", path), []byte(content), 0o644); err != nil {
			return err
		}
	}
	key := h.path("rootfs", "etc/ssh/ssh_host_ed25519_key")
	if err := generateSSHKey(ctx, key); err != nil {
		return err
	}
	return copyFile(key+".pub", h.path("host_key.pub"), 0o644)
}

func generateSSHKey(ctx context.Context, path string) error {
	return run(ctx, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "lab", "-f", path)
}

// writeKnownHosts rewrites the whole file, since a reused address has a new key.
func (l *Lab) writeKnownHosts(ctx context.Context) error {
	held, err := lock(ctx, l.path("hosts.lock"), io.Discard)
	if err != nil {
		return err
	}
	defer func() { _ = held.Close() }()
	var lines []byte
	for _, h := range l.Hosts() {
		// A host with no key is still booting, and will add itself.
		if key, err := os.ReadFile(h.path("host_key.pub")); err == nil {
			lines = fmt.Appendf(lines, "%s,%s %s", h.Address, h.Name, key)
		}
	}
	return writeFile(l.KnownHosts(), lines, 0o644)
}
