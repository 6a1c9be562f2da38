// Package backup writes and reads backups of a control plane, and keeps them in a directory or a bucket.
//
// A backup is one gzipped tar archive, which age may encrypt. docs/backup.md describes the format.
package backup

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// Format is the version of the archive that is written. It changes only when older releases must not read one.
const Format = 1

// The entries of an archive. The manifest is last, because it holds the checksums of the others.
const (
	formatEntry   = "format"
	hostsEntry    = "hosts/"
	snapshotEntry = "snapshot.db"
	manifestEntry = "manifest.json"

	formatText = "kubectl-cp backup %d\n"
)

// The limits hold for writing as for reading, so that no backup is made that would be refused.
const (
	MaxFileSize = 8 << 20
	// MaxFiles and MaxFilesSize are for all hosts together.
	MaxFiles     = 10_000
	MaxFilesSize = 64 << 20

	MaxSnapshotSize = 64 << 30
	maxManifestSize = 8 << 20
)

// Manifest says what a backup is of, and what is in it.
type Manifest struct {
	Format int       `json:"format"`
	Time   time.Time `json:"time"`
	// Tool is the release that wrote it.
	Tool     string   `json:"tool"`
	Cluster  Cluster  `json:"cluster"`
	Etcd     Etcd     `json:"etcd"`
	Snapshot Checksum `json:"snapshot"`
	Hosts    []Host   `json:"hosts"`
	// Warnings say what a restore needs that the backup lacks.
	Warnings []string `json:"warnings,omitempty"`
}

// Cluster identifies the Kubernetes cluster.
type Cluster struct {
	// CA is the fingerprint of its CA, comparable with [cluster.Host.CA].
	CA string `json:"ca"`
	// Name and Namespace are those of the Cluster API Cluster, if there is one.
	Name      string `json:"name,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	// Endpoint is kubeadm's controlPlaneEndpoint, or else the server in admin.conf.
	Endpoint          string `json:"endpoint,omitempty"`
	KubernetesVersion string `json:"kubernetesVersion,omitempty"`
	// These are the texts in the ConfigMaps kubeadm-config and kubelet-config, and empty if the API was down.
	ClusterConfiguration string `json:"clusterConfiguration,omitempty"`
	KubeletConfiguration string `json:"kubeletConfiguration,omitempty"`
}

// Etcd describes the member that sent the snapshot.
type Etcd struct {
	ClusterID cluster.ID `json:"clusterID"`
	Version   string     `json:"version"`
	Revision  int64      `json:"revision"`
	External  bool       `json:"external,omitempty"`
	// Source names the member, and Quorum says whether it was in one.
	Source  string           `json:"source"`
	Quorum  bool             `json:"quorum"`
	Members []cluster.Member `json:"members,omitempty"`
}

// Checksum identifies the content of an entry.
type Checksum struct {
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
}

// Host is the keys and configuration of one machine.
type Host struct {
	Name string `json:"name"`
	// Address is the one that its apiserver, or else its etcd member, advertises.
	Address string `json:"address,omitempty"`
	// ControlPlane is true if the files suffice to run an apiserver.
	ControlPlane    bool   `json:"controlPlane,omitempty"`
	CertificatesDir string `json:"certificatesDir,omitempty"`
	// EncryptionConfig is the file that the apiserver's --encryption-provider-config names, if any.
	EncryptionConfig string `json:"encryptionConfig,omitempty"`
	// EtcdEnvFile is set where systemd runs etcd.
	EtcdEnvFile string `json:"etcdEnvFile,omitempty"`
	// Links holds the symbolic links to directories in /etc/kubernetes, with their absolute targets.
	Links map[string]string `json:"links,omitempty"`
	Files []File            `json:"files"`
}

// File is a regular file on a host.
type File struct {
	Path string      `json:"path"`
	Mode fs.FileMode `json:"mode"`
	UID  int         `json:"uid"`
	GID  int         `json:"gid"`
	Checksum
	Content []byte `json:"-"`
}

// ControlPlane returns the first host whose files suffice to run an apiserver. Every valid Manifest has one.
func (m *Manifest) ControlPlane() *Host {
	return first(m.Hosts, func(h Host) bool { return h.ControlPlane })
}

// EtcdHost returns the first host on which systemd runs etcd, or nil.
func (m *Manifest) EtcdHost() *Host {
	return first(m.Hosts, func(h Host) bool { return h.EtcdEnvFile != "" })
}

// File returns the file at an absolute path, which may lead through one of the Links, or nil.
func (h *Host) File(path string) *File {
	paths := []string{path}
	for link, target := range h.Links {
		if rest, ok := strings.CutPrefix(path, link+"/"); ok {
			paths = append(paths, target+"/"+rest)
		}
		if rest, ok := strings.CutPrefix(path, target+"/"); ok {
			paths = append(paths, link+"/"+rest)
		}
	}
	return first(h.Files, func(f File) bool { return slices.Contains(paths, f.Path) })
}

func first[T any](list []T, matches func(T) bool) *T {
	at := slices.IndexFunc(list, matches)
	if at < 0 {
		return nil
	}
	return &list[at]
}

func (h *Host) entryOf(file File) string { return hostsEntry + h.Name + file.Path }

// ValidPath reports whether a backup can hold a file at that path: it is absolute and clean, and is plain text.
func ValidPath(path string) bool {
	relative, isAbsolute := strings.CutPrefix(path, "/")
	return isAbsolute && relative != "." && fs.ValidPath(relative) && !strings.ContainsFunc(path, unicode.IsControl)
}

// validate checks what a restore relies on when it puts the files on a host.
func (m *Manifest) validate() error {
	if m.ControlPlane() == nil {
		return errors.New("it has the files of no control-plane host")
	}
	entries := map[string]bool{}
	var size int64
	for _, h := range m.Hosts {
		if err := h.validate(); err != nil {
			return err
		}
		for _, file := range h.Files {
			if entries[h.entryOf(file)] {
				return fmt.Errorf("it lists %q twice", h.entryOf(file))
			}
			entries[h.entryOf(file)] = true
			size += file.Size
		}
	}
	return checkFileLimits(len(entries), size)
}

func (h *Host) validate() error {
	if strings.Contains(h.Name, "/") || !ValidPath("/"+h.Name) {
		return fmt.Errorf("%q cannot be the name of a host", h.Name)
	}
	paths := []string{h.CertificatesDir, h.EncryptionConfig, h.EtcdEnvFile}
	paths = slices.DeleteFunc(paths, func(path string) bool { return path == "" })
	for link, target := range h.Links {
		paths = append(paths, link, target)
	}
	for _, file := range h.Files {
		paths = append(paths, file.Path)
		if file.Mode != file.Mode.Perm() || file.UID < 0 || file.GID < 0 {
			return fmt.Errorf("%q has an impossible mode or owner", file.Path)
		}
		if file.Size > MaxFileSize {
			return fmt.Errorf("%q is above the limit of %d MiB", file.Path, MaxFileSize>>20)
		}
	}
	for _, path := range paths {
		if !ValidPath(path) {
			return fmt.Errorf("%q is not a clean, absolute path", path)
		}
	}
	return nil
}

func checkFileLimits(count int, size int64) error {
	if count > MaxFiles || size > MaxFilesSize {
		return fmt.Errorf("the hosts' files are above the limit of %d files or %d MiB", MaxFiles, MaxFilesSize>>20)
	}
	return nil
}
