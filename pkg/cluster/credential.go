package cluster

import (
	"strings"
	"time"
)

// CredentialUse says who presents a certificate, and to whom.
type CredentialUse string

// The uses.
const (
	UseServing           CredentialUse = "Serving"
	UseKubeletClient     CredentialUse = "KubeletClient"
	UseFrontProxy        CredentialUse = "FrontProxy"
	UseEtcdClient        CredentialUse = "EtcdClient"
	UseEtcdServer        CredentialUse = "EtcdServer"
	UseEtcdPeer          CredentialUse = "EtcdPeer"
	UseScheduler         CredentialUse = "Scheduler"
	UseControllerManager CredentialUse = "ControllerManager"
	UseKubelet           CredentialUse = "Kubelet"
	UseAdmin             CredentialUse = "Admin"
	// UseSigner is the CA with which the controller manager signs the kubelets' certificates.
	UseSigner CredentialUse = "Signer"
)

// Credential is a certificate that a process is told to use. Keys are named by the fingerprints of their public halves.
type Credential struct {
	Use CredentialUse `json:"use"`
	// File is the certificate's, or the kubeconfig's.
	File string `json:"file"`
	// Unusable says why the pair cannot be loaded, such as a missing file. The fields about it may then be empty.
	Unusable string `json:"unusable,omitempty"`
	// Pending is true if a file changed after its process started, which may therefore not use it yet.
	Pending bool `json:"pending,omitempty"`

	User      string    `json:"user,omitempty"`
	Groups    []string  `json:"groups,omitempty"`
	Names     []string  `json:"names,omitempty"`
	NotBefore time.Time `json:"notBefore,omitzero"`
	NotAfter  time.Time `json:"notAfter,omitzero"`
	// ForServers and ForClients are what its extended key usage allows.
	ForServers bool `json:"forServers,omitempty"`
	ForClients bool `json:"forClients,omitempty"`
	// Issuers are those among the CAs of all hosts to which its chain leads.
	Issuers []string `json:"issuers,omitempty"`

	// Access is the API's answer to whether this user may do its job, which Needs names.
	// Failed is a denial, and Unknown means that the API was not asked or did not say.
	Access State  `json:"access,omitempty"`
	Needs  string `json:"needs,omitempty"`

	// Server is the host in a kubeconfig's URL, and ServerCAs are those that the kubeconfig trusts.
	Server    string   `json:"server,omitempty"`
	ServerCAs []string `json:"serverCAs,omitempty"`
}

// TrustPurpose says who verifies whom with a [TrustStore].
type TrustPurpose string

// The purposes.
const (
	// TrustClients is an apiserver's --client-ca-file.
	TrustClients TrustPurpose = "Clients"
	// TrustFrontProxy is an apiserver's --requestheader-client-ca-file.
	TrustFrontProxy TrustPurpose = "FrontProxy"
	// TrustEtcdServers is an apiserver's --etcd-cafile.
	TrustEtcdServers TrustPurpose = "EtcdServers"
	// TrustEtcdClients and TrustEtcdPeers are a member's --trusted-ca-file and --peer-trusted-ca-file.
	TrustEtcdClients TrustPurpose = "EtcdClients"
	TrustEtcdPeers   TrustPurpose = "EtcdPeers"
	// TrustKubeletClients is a kubelet's clientCAFile.
	TrustKubeletClients TrustPurpose = "KubeletClients"
	// TrustAPIServers is the controller manager's --root-ca-file, which every pod is given.
	TrustAPIServers TrustPurpose = "APIServers"
)

// TrustStore is a file of CAs that a process is told to use.
type TrustStore struct {
	Purpose TrustPurpose `json:"purpose"`
	File    string       `json:"file"`
	// CAs is empty if the file is missing or holds none.
	CAs []string `json:"cas,omitempty"`
	// Pending is true if the process reads it only when it starts, and it has changed since.
	Pending bool `json:"pending,omitempty"`
}

// TokenKeys are a node's keys for the tokens of service accounts.
type TokenKeys struct {
	// File is the key with which the apiserver signs, and Signs its fingerprint, which is empty if unknown.
	File  string `json:"file"`
	Signs string `json:"signs,omitempty"`
	// Accepts are the keys whose tokens the apiserver accepts.
	Accepts []string `json:"accepts,omitempty"`
	// SignsSecrets is the key with which the controller manager signs the tokens in Secrets.
	SignsSecrets string `json:"signsSecrets,omitempty"`
	// Pending is true if a file changed after the apiserver started.
	Pending bool `json:"pending,omitempty"`
}

// Encryption is how an apiserver encrypts objects in etcd. The zero value encrypts nothing.
type Encryption struct {
	File string `json:"file,omitempty"`
	// Keys holds, for each resource or wildcard, the keys that it reads with. It writes with the first.
	Keys map[string][]EncryptionKey `json:"keys,omitempty"`
	// Pending is true if the apiserver may not have read the file as it is now.
	Pending bool `json:"pending,omitempty"`
}

// KeysFor returns the keys for a resource such as secrets or widgets.example.com, as the apiserver chooses them.
func (e *Encryption) KeysFor(resource string) []EncryptionKey {
	_, group, _ := strings.Cut(resource, ".")
	for _, entry := range []string{resource, "*." + group, "*.*"} {
		if keys := e.Keys[entry]; len(keys) > 0 {
			return keys
		}
	}
	return []EncryptionKey{{Provider: "identity"}}
}

// EncryptionKey is one key of a provider.
type EncryptionKey struct {
	// Provider is such as aescbc or kms. It is identity for plain text.
	Provider string `json:"provider"`
	Name     string `json:"name,omitempty"`
	// Digest is salted anew for each observation, and is comparable only within one.
	Digest string `json:"-"`
}
