// Package lab runs real Kubernetes control planes on one Linux machine, in a
// network that has no way out. Each host is a runc container with systemd,
// containerd, the kubelet and sshd. See docs/lab.md.
package lab

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// Lab is a running lab. All of its state is on disk, so several processes can share it.
type Lab struct {
	dir        string
	repository string // Known only to the process that brings the lab up.
	record     record
	log        io.Writer
	lock       *os.File
}

// record is what Up leaves for other processes.
type record struct {
	Profile Profile
	Built   artifacts
	// Previous is set while the clusters have the previous release.
	Previous *artifacts
	// Version is that of Kubernetes.
	Version, CAPIVersion string
	Ready                bool
}

// Up builds what is not cached, waits for the lab's lock, clears what an
// earlier run left and boots profile. The lock is held until Down or Close.
// A lab that fails to come up is taken down, unless LAB_KEEP is set.
func Up(ctx context.Context, profile Profile, log io.Writer) (*Lab, error) {
	if !slices.Contains(Profiles(), profile) {
		return nil, fmt.Errorf("unknown lab profile %q: choose one of %v", profile, Profiles())
	}
	b, err := newBuilder(log)
	if err != nil {
		return nil, err
	}
	built, err := b.build(ctx, profile.current() == CAPI)
	if err != nil {
		return nil, err
	}
	previous, err := b.previous(ctx, profile, built)
	if err != nil {
		return nil, err
	}
	l := &Lab{
		dir:        b.dir,
		repository: b.repository,
		log:        b.log,
		record:     record{Profile: profile.current(), Built: built, Previous: previous, CAPIVersion: capiAPIVersion()},
	}
	if err := l.takeLock(ctx); err != nil {
		return nil, err
	}
	start := time.Now()
	if err := l.up(ctx); err != nil {
		err = fmt.Errorf("bring up the %s lab: %w", profile, err)
		if os.Getenv("LAB_KEEP") != "" {
			return nil, errors.Join(err, l.Close())
		}
		return nil, errors.Join(err, l.Down())
	}
	logf(l.log, "%s is up after %s", profile, time.Since(start).Round(time.Second))
	return l, nil
}

func (l *Lab) up(ctx context.Context) (err error) {
	if err := l.clear(ctx); err != nil {
		return fmt.Errorf("clear the previous lab: %w", err)
	}
	built := l.record.Built
	if l.record.Version, err = kubeadmVersion(ctx, l.record.installed().Kubernetes); err != nil {
		return err
	}
	if err := errors.Join(
		os.MkdirAll(l.BinDir(), 0o700),
		os.Symlink(filepath.Join(built.Kubernetes, "kubectl"), filepath.Join(l.BinDir(), "kubectl")),
		os.Symlink(filepath.Join(built.Etcd, "etcdctl"), filepath.Join(l.BinDir(), "etcdctl")),
		os.Symlink(filepath.Join(built.Etcd, "etcdutl"), filepath.Join(l.BinDir(), "etcdutl")),
		generateSSHKey(ctx, l.SSHKey()),
		os.MkdirAll(filepath.Join(l.Home(), ".ssh"), 0o700),
		// ssh's default key exchange costs 0.1 s of CPU a login, and all hosts share this machine's cores.
		os.WriteFile(filepath.Join(l.Home(), ".ssh", "config"), []byte("KexAlgorithms curve25519-sha256\n"), 0o600),
		os.Symlink(l.SSHKey(), filepath.Join(l.Home(), ".ssh", "id_ed25519")),
		os.Symlink(l.KnownHosts(), filepath.Join(l.Home(), ".ssh", "known_hosts")),
		l.save(),
	); err != nil {
		return err
	}
	if err := l.createNetwork(ctx); err != nil {
		return err
	}
	if err := l.bootProfile(ctx); err != nil {
		return err
	}
	if err := l.writeSSHConfig(); err != nil {
		return err
	}
	l.record.Ready = true
	return l.save()
}

func (l *Lab) save() error {
	data, err := json.Marshal(l.record)
	if err != nil {
		return err
	}
	return writeFile(l.path("lab.json"), data, 0o600)
}

// Attach waits for the lab's lock and returns the lab that is already up. The lock is held until Down or Close.
func Attach() (*Lab, error) {
	l, err := locate()
	if err != nil {
		return nil, err
	}
	if err := l.takeLock(context.Background()); err != nil {
		return nil, err
	}
	err = l.load()
	if err == nil && !l.record.Ready {
		err = errors.New("the lab did not finish coming up: run `lab up PROFILE` again")
	}
	if err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// Open returns the running lab without its lock, for looking at a lab that someone else holds.
func Open() (*Lab, error) {
	l, err := locate()
	if err != nil {
		return nil, err
	}
	if err := l.load(); err != nil {
		return nil, err
	}
	return l, nil
}

func locate() (*Lab, error) {
	if err := requireRoot(); err != nil {
		return nil, err
	}
	dir, err := labDir()
	return &Lab{dir: dir, log: os.Stderr}, err
}

func (l *Lab) load() error {
	if !exists(l.path("lab.json")) || !exists(namespacePath(l.namespace())) {
		return errors.New("no lab is up: run `go -C test run ./lab/cmd/lab up PROFILE`")
	}
	data, err := os.ReadFile(l.path("lab.json"))
	if err != nil {
		return err
	}
	return json.Unmarshal(data, &l.record)
}

func (l *Lab) takeLock(ctx context.Context) (err error) {
	l.lock, err = lock(ctx, filepath.Join(l.dir, "lock"), l.log)
	return err
}

// Close releases the lock and leaves the lab running.
func (l *Lab) Close() error {
	held := l.lock
	if held == nil {
		return nil
	}
	l.lock = nil
	return held.Close()
}

// Down waits for the lab's lock and removes whatever lab there is, whole or not.
func Down() error {
	l, err := locate()
	if err != nil {
		return err
	}
	return l.Down()
}

// Down removes the lab, keeps the cache and releases the lock.
func (l *Lab) Down() error {
	ctx := context.Background()
	if l.lock == nil {
		if err := l.takeLock(ctx); err != nil {
			return err
		}
	}
	return errors.Join(l.clear(ctx), l.Close())
}

// clear removes only what the state directory records.
func (l *Lab) clear(ctx context.Context) error {
	// The daemons are stopped first, or the provider could boot another host meanwhile.
	if err := l.StopControllers(ctx); err != nil {
		return err
	}
	if err := each(l.Hosts(), (*Host).Destroy); err != nil {
		return err
	}
	if err := deleteNamespace(ctx, l.namespace()); err != nil {
		return err
	}
	return os.RemoveAll(l.StateDir())
}

// Profile returns the profile that the lab was booted with.
func (l *Lab) Profile() Profile { return l.record.Profile }

// KubernetesVersion returns the hosts' version, such as "v1.34.3".
func (l *Lab) KubernetesVersion() string { return l.record.Version }

// StateDir returns the directory of this run's keys, logs and disks. Down removes it.
func (l *Lab) StateDir() string { return filepath.Join(l.dir, "state") }

// BinDir returns the directory that holds kubectl, etcdctl and etcdutl.
func (l *Lab) BinDir() string { return l.path("bin") }

// Kubeconfig returns the path of the admin kubeconfig; in the CAPI profile, the management cluster's.
func (l *Lab) Kubeconfig() string { return l.path("kubeconfig") }

// KnownHosts returns the path of a known_hosts file that lists every host.
func (l *Lab) KnownHosts() string { return l.path("known_hosts") }

// SSHKey returns the path of the private key that every host accepts for root.
func (l *Lab) SSHKey() string { return l.path("id_ed25519") }

// Home returns a home directory whose .ssh holds SSHKey and KnownHosts.
func (l *Lab) Home() string { return l.path("home") }

func (l *Lab) path(elements ...string) string {
	return filepath.Join(l.StateDir(), filepath.Join(elements...))
}

// Command returns a command that runs in the lab's network, with KUBECONFIG
// set and BinDir first on PATH. The name is looked up on the PATH in cmd.Env.
// The program replaces nsenter, so signals to cmd.Process reach it.
func (l *Lab) Command(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := networkCommand(ctx, l.namespace(), name, args...)
	// No proxy can be reached from the lab.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool {
		key, _, _ := strings.Cut(variable, "=")
		return slices.Contains([]string{"http_proxy", "https_proxy", "all_proxy"}, strings.ToLower(key))
	})
	cmd.Env = append(cmd.Env,
		"KUBECONFIG="+l.Kubeconfig(),
		"KUBECACHEDIR="+l.path("kube-cache"), // Labs reuse addresses, so discovery must not outlive one.
		"LAB_DIR="+l.dir,
		"PATH="+l.BinDir()+string(os.PathListSeparator)+os.Getenv("PATH"))
	return cmd
}
