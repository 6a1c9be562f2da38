// Package hostsetup describes how a host's components are configured: from their pods, and over SSH from the files
// that those name. No private or symmetric key leaves the host.
package hostsetup

import (
	"context"
	_ "embed" // For the script.
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectlcp/kubectl-cp/internal/distro/etcdservice"
	"github.com/kubectlcp/kubectl-cp/internal/distro/hostfacts"
	"github.com/kubectlcp/kubectl-cp/internal/distro/nodetemplate"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

//go:embed read.sh
var readScript string

//go:embed pem.awk
var pemProgram string

const (
	kubelet           = "kubelet"
	kubeletKubeconfig = "/etc/kubernetes/kubelet.conf"
	adminKubeconfig   = "/etc/kubernetes/admin.conf"
	kubeletConfig     = "/var/lib/kubelet/config.yaml"

	// startMargin covers the boot time, which is in whole seconds, and the moment that a process takes to read a file.
	startMargin = 2 * time.Second
	// ticksPerSecond is the unit of a process's start in /proc, on every architecture that Kubernetes supports.
	ticksPerSecond = 100
)

func components() []string {
	return []string{kube.APIServer, kube.ControllerManager, kube.Scheduler, kube.Etcd}
}

// Runner runs a script on a host, as [host.Host] does.
type Runner interface {
	Run(context.Context, host.Command) ([]byte, error)
}

// Files is what was read from one host.
type Files struct {
	// manifests holds the components' pods as they are on its disk.
	manifests map[string]*corev1.Pod
	// etcd is nil unless systemd runs a member there.
	etcd *etcdservice.Service
	// worker is true for a host that has no component of the control plane.
	worker bool

	sections  map[string]string
	processes []process
	clock     *cluster.ClockOffset
}

// Read reads, in one round trip, the files that a host's components are told to use. facts is nil for a worker.
// Digests are comparable between hosts that were given the same salt.
func Read(ctx context.Context, h Runner, facts *hostfacts.Facts, salt string) (*Files, error) {
	f := &Files{manifests: map[string]*corev1.Pod{}, worker: facts == nil, sections: map[string]string{}}
	for _, component := range components() {
		if pod := facts.StaticPod(component); pod != nil {
			f.manifests[component] = pod
		}
	}
	if facts != nil && facts.Etcd != nil && facts.Etcd.Active && f.manifests[kube.Etcd] == nil {
		f.etcd = facts.Etcd
	}
	began := time.Now()
	out, err := h.Run(ctx, host.Command{Script: readScript, Args: append([]string{salt, pemProgram}, f.requests()...)})
	if err != nil {
		return nil, err
	}
	ended := time.Now()
	for section := range strings.SplitSeq(string(out), "\x1e") {
		name, content, _ := strings.Cut(section, "\n")
		f.sections[name] = content
	}
	// Without this, a file that was not reached would pass for a missing one.
	if !f.has("complete") {
		return nil, errors.New("awk did not read all files")
	}
	// What stat prints for each path becomes a section of its own.
	for name, numbers := range map[string]int{"times": 2, "disks": 5, "devices": 1} {
		for line := range strings.Lines(f.sections[name]) {
			words := strings.SplitN(strings.TrimSuffix(line, "\n"), " ", numbers+1)
			f.sections[name+":"+words[len(words)-1]] = strings.Join(words[:len(words)-1], " ")
		}
	}
	before, after := f.timeIn("clock-before"), f.timeIn("clock-after")
	if !before.IsZero() && !after.IsZero() {
		f.clock = &cluster.ClockOffset{Min: after.Sub(ended), Max: before.Sub(began)}
	}
	f.readProcesses()
	return f, nil
}

// requests returns the script's arguments, each once.
func (f *Files) requests() []string {
	var args []string
	ask := func(kind string, files ...string) {
		for _, file := range files {
			if path.IsAbs(file) && !strings.Contains(file, "\n") && !slices.Contains(args, kind+" "+file) {
				args = append(args, kind+" "+file)
			}
		}
	}
	for _, p := range f.pairs() {
		ask("pem", p.certificate, p.key)
	}
	for _, store := range f.stores() {
		ask("pem", store.file)
	}
	for _, k := range f.kubeconfigs() {
		ask("kubeconfig", k.file)
	}
	ask("pem", f.tokenVerifiers()...)
	ask("pem", f.file(kube.APIServer, signingKeyFlag), f.file(kube.ControllerManager, secretSignerFlag))
	ask("encryption", f.file(kube.APIServer, encryptionFlag))
	for component, flags := range comparedFiles() {
		for _, flag := range flags {
			ask("content", f.file(component, flag))
		}
	}
	if f.manifests[kube.APIServer] != nil {
		ask("kubelet", kubeletConfig)
	}
	ask("disk", slices.Concat(f.etcdDirs(), f.otherDirs())...)
	return args
}

// file returns where on the host the file is that a component's flag names, or nothing.
func (f *Files) file(component, flag string) string {
	if component == kube.Etcd && f.etcd != nil {
		return f.etcd.Env.Get(etcdVariable(flag))
	}
	pod := f.manifests[component]
	return nodetemplate.HostPath(pod, kube.Flag(pod, flag))
}

func etcdVariable(flag string) string {
	return "ETCD_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

func (f *Files) has(section string) bool {
	_, found := f.sections[section]
	return found
}

func (f *Files) line(section string) string { return strings.TrimSpace(f.sections[section]) }

func (f *Files) timeIn(section string) time.Time {
	seconds, err := strconv.ParseFloat(f.line(section), 64)
	if err != nil {
		return time.Time{}
	}
	return time.UnixMicro(int64(seconds * 1e6))
}

// times returns when a file was last written, and when it last changed in any way, which a copy cannot backdate.
func (f *Files) times(file string) (written, changed time.Time, exists bool) {
	var modification, change int64
	_, err := fmt.Sscan(f.sections["times:"+file], &modification, &change)
	return time.Unix(modification, 0), time.Unix(change, 0), err == nil
}

func (f *Files) etcdDirs() []string {
	dirs := []string{f.file(kube.Etcd, "data-dir"), f.file(kube.Etcd, "wal-dir")}
	if f.etcd != nil {
		dirs = f.etcd.DataDirs()
	}
	if dirs[0] != "" {
		dirs = append(dirs, path.Join(dirs[0], "member"))
	}
	return dirs
}

func (f *Files) otherDirs() []string {
	if f.worker {
		return nil
	}
	dirs := []string{"/", "/var/lib/kubelet", "/var/lib/containerd", "/var/lib/containers", "/var/log"}
	if log := f.file(kube.APIServer, "audit-log-path"); log != "" {
		dirs = append(dirs, path.Dir(log))
	}
	return dirs
}

// disks returns each file system once. It leaves out a root that is a read-only image, and so always full.
func (f *Files) disks() []cluster.FileSystem {
	var disks []cluster.FileSystem
	seen := map[string]bool{}
	etcdDirs := f.etcdDirs()
	for _, dir := range slices.Concat(etcdDirs, f.otherDirs()) {
		disk := cluster.FileSystem{Path: dir, HoldsEtcd: slices.Contains(etcdDirs, dir)}
		var block int64
		device := f.sections["devices:"+dir]
		_, err := fmt.Sscan(f.sections["disks:"+dir], &block, &disk.Size, &disk.Free, &disk.Inodes, &disk.FreeInodes)
		image := dir == "/" && disk.Free == 0 && disk.FreeInodes <= 0
		if err != nil || seen[device] || image {
			continue
		}
		seen[device] = true
		disk.Size, disk.Free = disk.Size*block, disk.Free*block
		disks = append(disks, disk)
	}
	return disks
}
