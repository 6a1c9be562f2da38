package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/yaml"

	"github.com/kubectlcp/kubectl-cp/internal/backup"
	"github.com/kubectlcp/kubectl-cp/internal/distro/etcdpod"
	"github.com/kubectlcp/kubectl-cp/internal/distro/etcdservice"
	"github.com/kubectlcp/kubectl-cp/internal/distro/hostfiles"
	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/retry"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// filesTimeout bounds the reading of one host, so that one which hangs does not cost the backup.
const filesTimeout = 90 * time.Second

// BackupManifest collects all that a backup holds besides the snapshot, which source is to send. local is the host that
// this process runs on, if its files are mounted. api may be nil.
func (in Inspector) BackupManifest(
	ctx context.Context, source *cluster.Endpoint, local *hostfiles.Collection, api *kube.API,
) (*backup.Manifest, error) {
	m := &backup.Manifest{Tool: "kubectl-cp", Etcd: backup.Etcd{
		ClusterID: source.ClusterID,
		Version:   source.Version,
		Revision:  source.Revision,
		Source:    source.Name(),
		Quorum:    source.Quorum.OK(),
		Members:   source.Members,
	}}
	if info, ok := debug.ReadBuildInfo(); ok {
		m.Tool += " " + info.Main.Version
	}
	var configMaps sync.WaitGroup
	if api != nil {
		configMaps.Go(func() { readConfigMaps(ctx, api, &m.Cluster) })
	}
	var hosts []hostRead
	switch {
	case local != nil:
		hosts = []hostRead{{Collection: local}}
	case in.Clients.Hosts != nil:
		hosts = in.readOverSSH(ctx)
	default:
		hosts = in.readThroughPod(ctx, source.Host)
	}
	configMaps.Wait()
	m.Cluster.Name, m.Cluster.Namespace = in.Snapshot.Target.Name, in.Snapshot.Target.Namespace
	return m, addHosts(m, hosts, source.Host)
}

// readConfigMaps may fail, since the snapshot has them too.
func readConfigMaps(ctx context.Context, api *kube.API, c *backup.Cluster) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	if config, err := kubeadm.ReadConfig(ctx, api.Conn()); err == nil {
		c.ClusterConfiguration = config.Text()
	}
	configMaps := api.Conn().CoreV1().ConfigMaps(metav1.NamespaceSystem)
	kubelet, err := configMaps.Get(ctx, "kubelet-config", metav1.GetOptions{})
	if err == nil {
		c.KubeletConfiguration = kubelet.Data["kubelet"]
	}
}

// hostRead is a host's files, or why they could not be read.
type hostRead struct {
	*hostfiles.Collection
	hasEtcdCAKey bool
	err          error
}

func (in Inspector) readOverSSH(ctx context.Context) []hostRead {
	ctx, cancel := context.WithTimeout(ctx, filesTimeout)
	defer cancel()
	members := in.Snapshot.Membership()
	var hosts []cluster.Host
	for _, h := range in.Snapshot.Hosts {
		// --ssh can list one machine twice: by an alias, and by the address at which its member was found.
		isSame := func(other cluster.Host) bool {
			a, b := in.Clients.Facts(h.Name), in.Clients.Facts(other.Name)
			return a != nil && b != nil && a.MachineID == b.MachineID && slices.Equal(a.Addresses, b.Addresses)
		}
		if (in.Snapshot.Node(h.Name) != nil || members.OnHost(h.Name) != nil) && !slices.ContainsFunc(hosts, isSame) {
			hosts = append(hosts, h)
		}
	}
	reads := make([]hostRead, len(hosts))
	var all sync.WaitGroup
	for i, h := range hosts {
		all.Go(func() { reads[i] = in.readHostFiles(ctx, h) })
	}
	all.Wait()
	return reads
}

func (in Inspector) readHostFiles(ctx context.Context, h cluster.Host) hostRead {
	ssh, facts := in.Clients.Hosts.SSH(h.InventoryName), in.Clients.Facts(h.Name)
	read := hostRead{Collection: hostfiles.New(h.Name, hostfiles.SSH(ssh))}
	if facts == nil {
		read.err = errors.New(h.SSH.Cause)
		return read
	}
	if in.Snapshot.Node(h.Name) != nil {
		read.err = read.AddControlPlane(ctx)
	}
	if facts.Etcd == nil || read.err != nil {
		return read
	}
	pki, err := etcdservice.ReadPKI(ctx, ssh, facts.Etcd)
	read.hasEtcdCAKey = pki.CAKey != "" || len(facts.Etcd.CAFiles()) == 0
	read.err = cmp.Or(err, read.AddEtcdService(ctx, facts.Etcd, pki.Paths()))
	return read
}

// readThroughPod reads one node, and goes on to the next only if that one will not do.
func (in Inspector) readThroughPod(ctx context.Context, preferred string) (reads []hostRead) {
	nodes := plan.Filter(in.Snapshot.Nodes, func(n cluster.Node) bool {
		return n.APIServer.Pod != nil && n.NotReady == "" && !n.Kubelet.Unhealthy()
	})
	moveToFront(nodes, func(n cluster.Node) bool { return n.Name == preferred })
	for _, node := range nodes {
		read := in.readNodeFiles(ctx, node)
		reads = append(reads, read)
		if read.err == nil && read.ControlPlane {
			return []hostRead{read}
		}
		if kube.Rejected(read.err) || ctx.Err() != nil {
			break
		}
	}
	return reads
}

func (in Inspector) readNodeFiles(ctx context.Context, node cluster.Node) hostRead {
	ctx, cancel := context.WithTimeout(ctx, filesTimeout)
	defer cancel()
	pod, err := etcdpod.StartReader(ctx, in.Clients.API, node.APIServer.Pod.Name)
	read := hostRead{Collection: hostfiles.New(node.Name, hostfiles.Shell(pod.Run))}
	if err != nil {
		read.err = fmt.Errorf("without --ssh or -i, its files are read through a pod: %w", err)
		return read
	}
	defer func() { _ = pod.Delete(ctx) }() // It exits by itself, and the next run deletes it.
	read.err = read.AddControlPlane(ctx)
	return read
}

func moveToFront[T any](list []T, matches func(T) bool) {
	if at := slices.IndexFunc(list, matches); at > 0 {
		chosen := list[at]
		copy(list[1:], list[:at])
		list[0] = chosen
	}
}

// addHosts puts first the host that a rebuild is to be modelled on: a complete one, with as few gaps as any.
func addHosts(m *backup.Manifest, hosts []hostRead, preferred string) error {
	moveToFront(hosts, func(h hostRead) bool { return h.Name == preferred })
	rank := func(h hostRead) int {
		switch {
		case h.err == nil && h.ControlPlane:
			return len(h.Gaps)
		case h.hasEtcdCAKey:
			return 1000
		}
		return 1001
	}
	slices.SortStableFunc(hosts, func(a, b hostRead) int { return rank(a) - rank(b) })
	if len(hosts) == 0 || hosts[0].err != nil || !hosts[0].ControlPlane {
		return noCompleteHost(hosts)
	}
	model := hosts[0].Collection
	describeCluster(m, model)
	m.Warnings = slices.Clone(model.Gaps)
	for _, h := range hosts {
		switch {
		case h.err != nil:
			m.Warnings = append(m.Warnings, fmt.Sprintf("the files of %s could not be read: %v", h.Name, h.err))
		case h.ControlPlane && h.CA() != m.Cluster.CA:
			m.Warnings = append(m.Warnings, fmt.Sprintf("%s is left out, since its CA is not %s's", h.Name, model.Name))
		default:
			m.Hosts = append(m.Hosts, h.Host)
		}
	}
	m.Warnings = append(m.Warnings, etcdGaps(m, model, hosts)...)
	return nil
}

func noCompleteHost(hosts []hostRead) error {
	causes, mayPass := []string{}, false
	for _, h := range hosts {
		if h.err != nil {
			causes = append(causes, fmt.Sprintf("%s: %v", h.Name, h.err))
			mayPass = mayPass || !kube.Rejected(h.err)
		} else if len(h.Missing) > 0 {
			causes = append(causes, fmt.Sprintf("%s lacks %s", h.Name, strings.Join(h.Missing, ", ")))
		}
	}
	err := fmt.Errorf("the cluster's keys cannot be read, and a snapshot alone is no backup: %s",
		cmp.Or(strings.Join(causes, "; "), "no control-plane node can be reached"))
	if !mayPass {
		return retry.Permanent(err)
	}
	return err
}

func describeCluster(m *backup.Manifest, model *hostfiles.Collection) {
	m.Cluster.CA = model.CA()
	m.Etcd.External = model.Pods["etcd"] == nil
	image, _, _ := strings.Cut(model.Pods[kube.APIServer].Spec.Containers[0].Image, "@")
	if at := strings.LastIndexAny(image, ":/"); at >= 0 && image[at] == ':' {
		m.Cluster.KubernetesVersion = image[at+1:]
	}
	var config kubeadm.Config
	if yaml.Unmarshal([]byte(m.Cluster.ClusterConfiguration), &config) == nil && config.ControlPlaneEndpoint != "" {
		m.Cluster.Endpoint = config.Endpoint()
	}
	admin, err := clientcmd.Load(model.Content("/etc/kubernetes/admin.conf"))
	if err == nil && admin.Contexts[admin.CurrentContext] != nil {
		if server := admin.Clusters[admin.Contexts[admin.CurrentContext].Cluster]; server != nil {
			m.Cluster.Endpoint = cmp.Or(m.Cluster.Endpoint, strings.TrimPrefix(server.Server, "https://"))
		}
	}
}

func etcdGaps(m *backup.Manifest, model *hostfiles.Collection, hosts []hostRead) (gaps []string) {
	hasCAKey := slices.ContainsFunc(hosts, func(h hostRead) bool { return h.hasEtcdCAKey && h.err == nil })
	switch {
	case !m.Etcd.External:
	case m.EtcdHost() == nil:
		gaps = append(gaps,
			"etcd is external, and its hosts' settings and CA key are in a backup only with --ssh or -i")
	case !hasCAKey:
		gaps = append(gaps, "the key of etcd's CA is on none of its hosts; keep it with the backups")
	}
	if kube.Flag(model.Pods[kube.APIServer], "etcd-servers-overrides") != "" {
		gaps = append(gaps, "what --etcd-servers-overrides keeps in another etcd is not in the backup")
	}
	return gaps
}
