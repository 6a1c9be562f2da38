// Package etcddata works on the data of the etcd member on a host, whether that is a static pod or a service, and
// stops and starts the control plane around it. It needs only a shell, tar and gzip there.
package etcddata

import (
	"cmp"
	"context"
	_ "embed" // For the script.
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectlcp/kubectl-cp/internal/distro/hostfacts"
	"github.com/kubectlcp/kubectl-cp/internal/distro/nodetemplate"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

//go:embed member.sh
var memberScript string

// Host is a host, and where its member keeps its data. DataDir is empty if it has no member.
type Host struct {
	host.Verified
	// WALDir is empty unless the log is kept outside DataDir.
	DataDir, WALDir      string
	PeerURLs, ClientURLs []string
	// Service is true if systemd runs the member.
	Service bool

	facts *hostfacts.Facts
}

// On finds the member in a host's facts.
func On(h host.Verified, facts *hostfacts.Facts) Host {
	found := Host{Verified: h, facts: facts}
	pod := facts.AnyStaticPod(kube.Etcd)
	switch {
	case pod != nil:
		found.DataDir = nodetemplate.EtcdDataDir(pod)
		found.WALDir = nodetemplate.FlagOnHost(pod, "wal-dir")
		found.PeerURLs = kube.ListFlag(pod, "initial-advertise-peer-urls")
		found.ClientURLs = kube.ListFlag(pod, "advertise-client-urls")
	case facts.Etcd != nil:
		found.DataDir = path.Clean(facts.Etcd.DataDir())
		found.WALDir = strings.TrimSuffix(facts.Etcd.Env.Get("ETCD_WAL_DIR"), "/")
		found.PeerURLs, found.ClientURLs = facts.Etcd.PeerURLs(), facts.Etcd.ClientURLs()
		found.Service = true
	}
	if !path.IsAbs(found.DataDir) || len(found.PeerURLs) == 0 {
		return Host{Verified: h, facts: facts}
	}
	if found.WALDir == path.Join(found.DataDir, "member/wal") {
		found.WALDir = ""
	}
	return found
}

func (h Host) command(function string, args ...string) host.Command {
	return host.Command{
		Script: memberScript + function + ` "$@"`,
		Args:   append([]string{h.DataDir, h.WALDir, cmp.Or(h.PeerURLs...)}, args...),
	}
}

func (h Host) change(ctx context.Context, function string, args ...string) error {
	_, err := h.Change(ctx, h.command(function, args...))
	return err
}

// Read returns what the host has of a control plane. It leaves the log out, and kubeadm's version unless asked.
func (h Host) Read(ctx context.Context, kubeadmVersion bool, now time.Time) (*cluster.Disk, error) {
	out, err := h.Run(ctx, h.command("status", strconv.FormatBool(kubeadmVersion)))
	if err != nil {
		return nil, err
	}
	said := map[string][]string{}
	for line := range strings.Lines(string(out)) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), "\t")
		if value != "" {
			said[name] = append(said[name], value)
		}
	}
	apiServer := h.facts.AnyStaticPod(kube.APIServer)
	disk := &cluster.Disk{
		APIServer:      apiServer != nil,
		EtcdServers:    kube.ListFlag(apiServer, "etcd-servers"),
		Version:        imageTag(apiServer),
		Expired:        h.expired(now),
		Stopped:        said["apiserver"] == nil && h.facts.StaticPod(kube.APIServer) == nil,
		ControllersRun: said["controller-manager"] != nil && said["scheduler"] != nil,
		KubeletActive:  cmp.Or(said["kubelet"]...) == "active",
		Kubeadm:        cmp.Or(said["kubeadm"]...),
	}
	if h.DataDir != "" {
		disk.Member = h.describeMember(said)
		serviceStarts := h.Service && (h.facts.Etcd.Active || cmp.Or(said["enabled"]...) == "enabled")
		memberStarts := serviceStarts || h.facts.StaticPod(kube.Etcd) != nil
		disk.Stopped = disk.Stopped && !disk.Member.Running && !memberStarts
	}
	return disk, nil
}

func (h Host) describeMember(said map[string][]string) *cluster.MemberDisk {
	number := func(name string) int64 {
		n, _ := strconv.ParseInt(cmp.Or(said[name]...), 10, 64)
		return n
	}
	member := &cluster.MemberDisk{
		PeerURLs:         h.PeerURLs,
		ClientURLs:       h.ClientURLs,
		Service:          h.Service,
		Version:          cmp.Or(said["version"]...),
		Running:          said["member"] != nil,
		ForcesNewCluster: h.forcesNewCluster(),
		DataDir:          h.DataDir,
		Size:             number("size"),
		Free:             number("free") << 10,
		Immovable:        cmp.Or(said["fixed"]...),
		Staged:           said["staged"],
		Kept:             said["before"],
	}
	if !h.Service {
		member.Version = imageTag(h.facts.AnyStaticPod(kube.Etcd))
		member.ManifestMoved = h.facts.StaticPod(kube.Etcd) == nil
	}
	_, _ = fmt.Sscanf(cmp.Or(said["restored-by"]...), markerFormat, &member.RestoredBy, &member.RestoredRevision)
	return member
}

func (h Host) forcesNewCluster() bool {
	const variable = "ETCD_FORCE_NEW_CLUSTER"
	isTrue := func(value string) bool {
		on, _ := strconv.ParseBool(value)
		return on
	}
	if h.Service {
		return isTrue(h.facts.Etcd.Env.Get(variable))
	}
	container := h.facts.AnyStaticPod(kube.Etcd).Spec.Containers[0]
	flags := nodetemplate.ParseFlags(slices.Concat(container.Command, container.Args))
	return isTrue(flags["force-new-cluster"]) || slices.ContainsFunc(container.Env, func(env corev1.EnvVar) bool {
		return env.Name == variable && isTrue(env.Value)
	})
}

// expired ignores the certificates without which a control plane comes up all the same.
func (h Host) expired(now time.Time) string {
	for _, certificate := range h.facts.Certificates {
		name := path.Base(certificate.Name)
		optional := strings.Contains(name, "kubelet") || name == "super-admin.conf" || name == "healthcheck-client.crt"
		if !optional && certificate.NotAfter.Before(now) {
			return certificate.Name
		}
	}
	return ""
}

func imageTag(pod *corev1.Pod) string {
	if pod == nil {
		return ""
	}
	image, _, _ := strings.Cut(pod.Spec.Containers[0].Image, "@")
	_, tag, _ := strings.Cut(path.Base(image), ":")
	return tag
}
