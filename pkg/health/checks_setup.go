package health

// The checks of whether the nodes agree, of their credentials, and of what will break next.
// docs/checks-setup.md explains each.
const (
	CheckThrottling          = "apiserver.throttling"
	CheckAuthority           = "certificate.authority"
	CheckServingNames        = "certificate.names"
	CheckKubeadmDrift        = "config.kubeadm"
	CheckNotLoaded           = "config.not-loaded"
	CheckPeers               = "config.peers"
	CheckStrayManifest       = "config.stray-manifest"
	CheckCredentialForbidden = "credential.forbidden"
	CheckCredentialInvalid   = "credential.invalid"
	CheckSingleNode          = "endpoint.single-node"
	CheckStaleList           = "endpoint.stale-list"
	CheckEtcdElections       = "etcd.elections"
	CheckEtcdForceNewCluster = "etcd.force-new-cluster"
	CheckEtcdObjects         = "etcd.objects"
	CheckEtcdQuota           = "etcd.quota"
	CheckEtcdSlowDisk        = "etcd.slow-disk"
	CheckEtcdSlowPeers       = "etcd.slow-peers"
	CheckClock               = "host.clock"
	CheckDisk                = "host.disk"
	CheckEncryptionKeys      = "keys.encryption"
	CheckTokenKeys           = "keys.service-account"
	CheckCordoned            = "node.cordoned"
)
