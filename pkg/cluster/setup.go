package cluster

import "time"

// Setup is how the hosts are configured. Only a thorough observation reads it.
type Setup struct {
	// Hosts holds the nodes, the hosts of external etcd, and a sample of the workers.
	Hosts []HostSetup `json:"hosts,omitempty"`
	// Kubeadm is nil unless the kubeadm-config ConfigMap was read.
	Kubeadm *KubeadmConfig `json:"kubeadm,omitempty"`
	// ServerName is the name or address that the kubeconfig demands of an apiserver's certificate, if it verifies any.
	ServerName string `json:"serverName,omitempty"`
	// Clients are the parts of the cluster whose route to the API is known.
	Clients []APIClient `json:"clients,omitempty"`
}

// Host returns the setup of a host, or nil.
func (s *Setup) Host(name string) *HostSetup {
	for i := range s.Hosts {
		if s.Hosts[i].Name == name {
			return &s.Hosts[i]
		}
	}
	return nil
}

// KubeadmConfig is what the kubeadm-config ConfigMap says of the apiservers' certificates.
type KubeadmConfig struct {
	// EndpointHost is the name or address in controlPlaneEndpoint.
	EndpointHost string `json:"endpointHost,omitempty"`
	// ServingNames are those that kubeadm puts in every apiserver's certificate, apart from the Service's address.
	ServingNames []string `json:"servingNames,omitempty"`
	// ByClusterAPI is true if Cluster API makes the nodes. It replaces them, and never upgrades one in place.
	ByClusterAPI bool `json:"byClusterAPI,omitempty"`
}

// HostSetup is how one host is configured.
type HostSetup struct {
	Name       string           `json:"name"`
	Worker     bool             `json:"worker,omitempty"`
	Components []ComponentSetup `json:"components,omitempty"`
	// Handshake is nil unless its apiserver's certificate was seen.
	Handshake *Handshake   `json:"handshake,omitempty"`
	Disks     []FileSystem `json:"disks,omitempty"`
	// Clock is nil unless the host told the time.
	Clock *ClockOffset `json:"clock,omitempty"`
	// KubeletExpiry is when the kubelet says that its client certificate expires. It is zero if unknown.
	KubeletExpiry time.Time `json:"kubeletExpiry,omitzero"`

	// FilesRead is true if the fields below were read, which takes SSH.
	FilesRead      bool            `json:"filesRead,omitempty"`
	StrayManifests []StrayManifest `json:"strayManifests,omitempty"`
	TrustStores    []TrustStore    `json:"trustStores,omitempty"`
	Credentials    []Credential    `json:"credentials,omitempty"`
	// TokenKeys and Encryption are nil unless the host has an apiserver, and their files could be understood.
	TokenKeys  *TokenKeys  `json:"tokenKeys,omitempty"`
	Encryption *Encryption `json:"encryption,omitempty"`
}

// Component returns the setup of a component, or nil.
func (h *HostSetup) Component(name string) *ComponentSetup {
	for i := range h.Components {
		if h.Components[i].Name == name {
			return &h.Components[i]
		}
	}
	return nil
}

// ComponentSetup is how one process runs. Its secret values are replaced by digests.
type ComponentSetup struct {
	Name     string    `json:"name"`
	Settings []Setting `json:"settings,omitempty"`
	// Generic holds, by label, the values that name the host itself, with placeholders for its name and addresses.
	Generic map[string]string `json:"generic,omitempty"`
	// Drift is empty unless kubeadm-config was read.
	Drift []Drift `json:"drift,omitempty"`
	// Unapplied labels the settings in which the process differs from its manifest.
	Unapplied []string `json:"unapplied,omitempty"`
	// Outdated names the files that the process reads only when it starts, and that have changed since.
	Outdated []string `json:"outdated,omitempty"`
}

// Flag returns the values of a flag. c may be nil.
func (c *ComponentSetup) Flag(name string) []string {
	if c == nil {
		return nil
	}
	for _, setting := range c.Settings {
		if setting.Kind == SettingFlag && setting.Name == name {
			return setting.Values
		}
	}
	return nil
}

// Handshake is what a connection straight to one apiserver showed.
type Handshake struct {
	// Names are the names and addresses in its certificate.
	Names []string `json:"names"`
	// Untrusted is true if none of the kubeconfig's CAs has signed that certificate.
	Untrusted bool `json:"untrusted,omitempty"`
	// RejectsClient is true if it answered the kubeconfig's client certificate with 401.
	RejectsClient bool `json:"rejectsClient,omitempty"`
}

// StrayManifest is a file among the static pods that defines the same pod as another file there.
type StrayManifest struct {
	File string `json:"file"`
	Pod  string `json:"pod"`
}

// APIClient is something that uses the API, and where it finds it.
type APIClient struct {
	// Name is such as "the kubelet" or "the ConfigMap kube-proxy". Host is empty for a ConfigMap.
	Name string `json:"name"`
	Host string `json:"host,omitempty"`
	// Source is the file that decides the addresses, if the client is on a host.
	Source    string   `json:"source,omitempty"`
	Addresses []string `json:"addresses"`
	// Proxied is true if the addresses are the list of a proxy on the host, which should have every apiserver.
	Proxied bool `json:"proxied,omitempty"`
}

// FileSystem is one that the control plane writes to.
type FileSystem struct {
	// Path is a directory on it.
	Path      string `json:"path"`
	HoldsEtcd bool   `json:"holdsEtcd,omitempty"`
	Size      int64  `json:"size"`
	Free      int64  `json:"free"`
	// Inodes is 0 where there is no fixed number of them.
	Inodes     int64 `json:"inodes,omitempty"`
	FreeInodes int64 `json:"freeInodes,omitempty"`
}

// ClockOffset bounds how far a host's clock is ahead of the observer's. A slow answer only widens it.
type ClockOffset struct {
	Min time.Duration `json:"min"`
	Max time.Duration `json:"max"`
}
