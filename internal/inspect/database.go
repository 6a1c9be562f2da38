package inspect

import (
	"bytes"
	"cmp"
	"context"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	certutil "k8s.io/client-go/util/cert"

	"github.com/kubectlcp/kubectl-cp/internal/distro/hostfacts"
	"github.com/kubectlcp/kubectl-cp/internal/distro/nodetemplate"
	"github.com/kubectlcp/kubectl-cp/internal/etcd"
	"github.com/kubectlcp/kubectl-cp/internal/etcd/datadir"
	"github.com/kubectlcp/kubectl-cp/internal/etcd/snapdb"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/restore"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// Database is what one of etcd's databases says about its cluster. Objects that are encrypted say nothing.
type Database struct {
	restore.Backup
	// ClusterConfiguration is the text in kubeadm's ConfigMap.
	ClusterConfiguration string
	// Written is the last heartbeat of a node in it, which dates a snapshot better than its file does.
	Written time.Time

	nodes []corev1.Node
}

// ReadDatabase reads a snapshot, or a copy of a member's database.
func ReadDatabase(file string) (*Database, error) {
	header, err := datadir.ReadHeader(file)
	if err != nil {
		return nil, err
	}
	stat, err := os.Stat(file)
	if err != nil {
		return nil, err
	}
	db := &Database{}
	db.Keys = map[string]int64{}
	info, err := snapdb.Read(file, db.add)
	if err != nil {
		return nil, err
	}
	db.Version, db.Size, db.Revision, db.Members = header.Version, stat.Size(), info.Revision, info.Members
	db.Registration = db.registration
	slices.Sort(db.EncryptionKeys)
	slices.SortFunc(db.Nodes, func(a, b cluster.Node) int { return cmp.Compare(a.Name, b.Name) })
	return db, nil
}

func (db *Database) add(kv *mvccpb.KeyValue) error {
	key := string(kv.Key)
	db.Keys[key] = kv.ModRevision
	// An encrypted value begins k8s:enc:PROVIDER:VERSION:NAME:.
	if rest, encrypted := bytes.CutPrefix(kv.Value, []byte("k8s:enc:")); encrypted {
		parts := bytes.SplitN(rest, []byte(":"), 4)
		if len(parts) == 4 && !slices.Contains(db.EncryptionKeys, string(parts[0])+":"+string(parts[2])) {
			db.EncryptionKeys = append(db.EncryptionKeys, string(parts[0])+":"+string(parts[2]))
		}
		return nil
	}
	dir, name := path.Split(key)
	isConfigMap := strings.HasSuffix(dir, "/configmaps/kube-system/")
	isOfNode := strings.HasSuffix(dir, "/minions/") || strings.HasSuffix(dir, "/leases/kube-node-lease/")
	if !isOfNode && (!isConfigMap || name != "kube-root-ca.crt" && name != "kubeadm-config") {
		return nil
	}
	object, _, _ := scheme.Codecs.UniversalDeserializer().Decode(kv.Value, nil, nil)
	switch object := object.(type) {
	case *corev1.Node:
		db.addNode(object)
	case *coordinationv1.Lease:
		if renewed := object.Spec.RenewTime; renewed != nil && renewed.After(db.Written) {
			db.Written = renewed.Time
		}
	case *corev1.ConfigMap:
		db.ClusterConfiguration = cmp.Or(db.ClusterConfiguration, object.Data["ClusterConfiguration"])
		authorities, _ := certutil.ParseCertsPEM([]byte(object.Data["ca.crt"]))
		for _, ca := range authorities {
			db.CAs = append(db.CAs, hostfacts.Fingerprint(ca))
		}
	}
	return nil
}

func (db *Database) addNode(object *corev1.Node) {
	if _, isControlPlane := object.Labels[kube.ControlPlaneRole]; !isControlPlane {
		return
	}
	node := cluster.Node{Name: object.Name}
	for _, address := range object.Status.Addresses {
		if address.Type == corev1.NodeInternalIP {
			node.Addresses = append(node.Addresses, address.Address)
		}
	}
	db.Nodes = append(db.Nodes, node)
	db.nodes = append(db.nodes, *object)
}

// registration is nil for a host whose control-plane Node is in the database.
func (db *Database) registration(name string) *plan.Registration {
	if slices.ContainsFunc(db.nodes, func(node corev1.Node) bool { return node.Name == name }) {
		return nil
	}
	input := nodetemplate.NodeInput{Name: name, Models: db.nodes}
	registration := &plan.Registration{Labels: nodetemplate.Labels(input)}
	taints := nodetemplate.Taints(input)
	if len(db.nodes) == 0 {
		taints = []corev1.Taint{{Key: kube.ControlPlaneRole, Effect: corev1.TaintEffectNoSchedule}}
	}
	for _, taint := range taints {
		recorded := plan.Taint{Key: taint.Key, Value: taint.Value, Effect: string(taint.Effect)}
		registration.Taints = append(registration.Taints, recorded)
	}
	return registration
}

// KeyRevisions returns the revision at which each of a member's keys was last changed. It needs no quorum.
func KeyRevisions(ctx context.Context, member etcd.KeyLister) (map[string]int64, error) {
	const pageSize = 5000
	revisions := map[string]int64{}
	for from := ""; ; {
		page, err := member.Keys(ctx, from, pageSize)
		if err != nil {
			return nil, err
		}
		for _, kv := range page.Kvs {
			from = string(kv.Key)
			revisions[from] = kv.ModRevision
		}
		if !page.More || len(page.Kvs) == 0 {
			return revisions, nil
		}
	}
}
