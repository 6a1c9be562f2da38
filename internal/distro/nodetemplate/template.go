// Package nodetemplate works out what a new control-plane node needs to be like its peers as they
// run, which is seldom what the kubeadm-config ConfigMap describes. It does no I/O of its own.
package nodetemplate

import (
	"fmt"
	"io/fs"

	corev1 "k8s.io/api/core/v1"
)

// Peer is a control-plane host as it runs.
type Peer struct {
	Host
	// Manifests holds the files of its static pods, by base name.
	Manifests map[string]string
	// KubeletArgs holds the kubelet's flags, without dashes. KubeletConfig is its configuration file.
	KubeletArgs   map[string]string
	KubeletConfig string
	// Timers holds the files of each systemd timer that maintains the cluster, by the timer's name.
	Timers map[string][]string
	// ServingNames are the names and addresses in its apiserver's certificate.
	ServingNames []string
}

// File is a file on a host.
type File struct {
	Content  []byte
	Mode     fs.FileMode
	UID, GID int
}

// Cluster is what kubeadm-config says that affects a template.
type Cluster struct {
	// PKIDirs holds the directory of the certificates, under each name that it has.
	PKIDirs []string
	// SharedFiles are the keys and certificates that kubeadm expects on a joining host.
	SharedFiles []string
	// EtcdDataDir is empty when etcd is external.
	EtcdDataDir string
	// ServingNames are those that kubeadm puts in every apiserver's certificate.
	ServingNames   []string
	ServiceSubnets []string
}

// Input is everything that a template is made from.
type Input struct {
	Cluster Cluster
	Joiner  Host
	// Models are the peers that the new node is to resemble. They must agree, and the first is copied.
	Models []Peer
	// Others are the remaining peers. They only show which values are a host's own.
	Others []Peer
	// Predecessor is the node that the new one replaces. It is nil if there is none, or it cannot be read.
	Predecessor *Peer
	// KeepsKubelet is true for a worker, whose kubelet is left as it is.
	KeepsKubelet bool
	// InitialCluster lists etcd's members as NAME=URL, without the new one.
	InitialCluster []string
	// Patches holds the files of the operator's kubeadm patches, by base name.
	Patches map[string][]byte
	// ReadFiles returns those of the paths that are regular files on a peer, and the files under
	// each path that ends in a slash.
	ReadFiles func(peer string, paths []string) (map[string]File, error)
}

// Template is what a new node gets.
type Template struct {
	// Components holds the pods that kubeadm is to write, by name.
	Components map[string]*corev1.Pod
	// StaticPods holds the other static pods, by the base name of their file.
	StaticPods map[string]*corev1.Pod
	// Files are copied to the host, and Directories and EmptyFiles are created there.
	Files       map[string]File
	Directories []string
	EmptyFiles  []string
	// FilesIfMissing are copied unless the host has its own.
	FilesIfMissing map[string]File
	// Required are the paths that cannot be copied, and that the host must have already.
	Required []string

	KubeletArgs   map[string]string
	KubeletConfig map[string]any
	// KubeletPatches are the operator's patches for the kubelet, which kubeadm applies.
	KubeletPatches map[string][]byte
	// Timers are enabled once the host has joined. Their files are among Files.
	Timers []string
	// ServingNames are in the peers' certificates, although kubeadm would leave them out.
	ServingNames []string

	// Conflicts are the differences between the models. With any, the template must not be used.
	Conflicts []string
	// Notes say what is left out, and why.
	Notes []string
}

// Build returns the template for one joining host.
func Build(in Input) (*Template, error) {
	t := &Template{
		Components:     map[string]*corev1.Pod{},
		StaticPods:     map[string]*corev1.Pod{},
		Files:          map[string]File{},
		FilesIfMissing: map[string]File{},
	}
	parts := []func(Input) error{t.addPods, t.applyPatches, t.addKubelet, t.addFiles, t.addTimers}
	for _, add := range parts {
		if err := add(in); err != nil {
			return nil, err
		}
	}
	t.ServingNames = extraServingNames(in)
	return t, nil
}

func (t *Template) conflict(format string, args ...any) {
	t.Conflicts = append(t.Conflicts, fmt.Sprintf(format, args...))
}

func (t *Template) note(format string, args ...any) {
	t.Notes = append(t.Notes, fmt.Sprintf(format, args...))
}
