package scenario

import (
	"slices"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const pki = "/etc/kubernetes/pki/"

// addSetup gives every host the setup that kubeadm would. Its files are read if there is an inventory.
func addSetup(v lineContext) {
	service := []string{"kubernetes", "kubernetes.default", "kubernetes.default.svc", "lb.example"}
	v.Setup = &cluster.Setup{
		Kubeadm:    &cluster.KubeadmConfig{EndpointHost: "lb.example", ServingNames: service},
		ServerName: "lb.example",
	}
	v.Load = &cluster.Load{}
	for _, node := range v.Nodes {
		host := cluster.HostSetup{Name: node.Name, Clock: &cluster.ClockOffset{Min: -time.Second, Max: time.Second / 2}}
		for name := range strings.FieldsSeq("kube-apiserver kube-controller-manager kube-scheduler etcd kubelet") {
			host.Components = append(host.Components, cluster.ComponentSetup{Name: name, Generic: map[string]string{}})
		}
		for _, flag := range []string{
			"advertise-address=" + node.Addresses[0], "service-cluster-ip-range=10.96.0.0/12", "allow-privileged=true",
			"authorization-mode=Node,RBAC", "service-account-issuer=https://a", "requestheader-allowed-names=proxy",
		} {
			name, value, _ := strings.Cut(flag, "=")
			setFlag(&host.Components[0], name, []string{value})
		}
		if node.APIServer.Probe.Responded() {
			own := []string{node.Name, node.Addresses[0], "10.96.0.1"}
			host.Handshake = &cluster.Handshake{Names: append(own, service...)}
		}
		if v.Host(node.Name) != nil && v.Host(node.Name).SSH.OK() {
			addFiles(&host, node.Addresses[0])
		}
		v.Setup.Hosts = append(v.Setup.Hosts, host)
	}
}

func addFiles(host *cluster.HostSetup, address string) {
	host.FilesRead = true
	host.TokenKeys = &cluster.TokenKeys{File: pki + "sa.key", Signs: "a", Accepts: []string{"a"}, SignsSecrets: "a"}
	host.Encryption = &cluster.Encryption{}
	caOf := map[string]string{"ca.crt": ca, "etcd/ca.crt": "etcd", "front-proxy-ca.crt": "proxy"}
	for _, store := range []cluster.TrustStore{
		{Purpose: cluster.TrustClients, File: "ca.crt"},
		{Purpose: cluster.TrustAPIServers, File: "ca.crt"},
		{Purpose: cluster.TrustKubeletClients, File: "ca.crt"},
		{Purpose: cluster.TrustFrontProxy, File: "front-proxy-ca.crt"},
		{Purpose: cluster.TrustEtcdServers, File: "etcd/ca.crt"},
		{Purpose: cluster.TrustEtcdClients, File: "etcd/ca.crt"},
		{Purpose: cluster.TrustEtcdPeers, File: "etcd/ca.crt"},
	} {
		store.File, store.CAs = pki+store.File, []string{caOf[store.File]}
		host.TrustStores = append(host.TrustStores, store)
	}
	add := func(use cluster.CredentialUse, file, issuer, user string, groups ...string) {
		credential := cluster.Credential{
			Use: use, File: pki + file, User: user, Groups: groups, Issuers: []string{issuer},
			Names: []string{address, "127.0.0.1"}, ForServers: true, ForClients: true,
			NotBefore: Now().Add(-65 * day), NotAfter: Now().Add(300 * day),
		}
		if strings.HasSuffix(file, ".conf") {
			credential.File, credential.Server, credential.ServerCAs = "/etc/kubernetes/"+file, address, []string{ca}
		}
		if strings.HasSuffix(file, ".conf") || use == cluster.UseKubeletClient {
			credential.Access, credential.Needs = cluster.OK, "do its job"
		}
		host.Credentials = append(host.Credentials, credential)
	}
	add(cluster.UseServing, "apiserver.crt", ca, "kube-apiserver")
	add(cluster.UseKubeletClient, "apiserver-kubelet-client.crt", ca, "client", "kubeadm:cluster-admins")
	add(cluster.UseFrontProxy, "front-proxy-client.crt", "proxy", "proxy")
	add(cluster.UseEtcdClient, "apiserver-etcd-client.crt", "etcd", "client")
	add(cluster.UseEtcdServer, "etcd/server.crt", "etcd", host.Name)
	add(cluster.UseEtcdPeer, "etcd/peer.crt", "etcd", host.Name)
	add(cluster.UseSigner, "ca.crt", ca, "kubernetes")
	add(cluster.UseScheduler, "scheduler.conf", ca, "system:kube-scheduler")
	add(cluster.UseControllerManager, "controller-manager.conf", ca, "system:kube-controller-manager")
	add(cluster.UseKubelet, "kubelet.conf", ca, "system:node:"+host.Name, "system:nodes")
	add(cluster.UseAdmin, "admin.conf", ca, "admin", "kubeadm:cluster-admins")
}

func setFlag(component *cluster.ComponentSetup, name string, values []string) {
	component.Settings = slices.DeleteFunc(component.Settings, func(s cluster.Setting) bool { return s.Name == name })
	if len(values) > 0 {
		setting := cluster.Setting{Kind: cluster.SettingFlag, Name: name, Values: values}
		component.Settings = append(component.Settings, setting)
	}
}

// onHosts applies a line to each host in its first word, which is a list with commas, and gives it the other words.
func onHosts(apply func(host *cluster.HostSetup, args []string)) func(lineContext) {
	return func(v lineContext) {
		for name := range strings.SplitSeq(v.args[0], ",") {
			apply(v.Setup.Host(name), v.args[1:])
		}
	}
}

// setupDetails are the lines about a thorough observation. All must follow the line "setup".
func setupDetails() map[string]func(lineContext) {
	return map[string]func(lineContext){
		"setup": addSetup,
		// flag HOSTS COMPONENT NAME [VALUE...]: edited by hand. With no value it is removed. <address> is the host's.
		"flag": onHosts(editFlag),
		// recorded HOSTS COMPONENT: kubeadm-config has the edits so far.
		"recorded": onHosts(func(h *cluster.HostSetup, args []string) { h.Component(args[0]).Drift = nil }),
		// unapplied HOSTS COMPONENT LABEL, outdated HOSTS COMPONENT FILE, stray HOSTS FILE POD
		"unapplied": onHosts(func(h *cluster.HostSetup, args []string) { h.Component(args[0]).Unapplied = args[1:] }),
		"outdated":  onHosts(func(h *cluster.HostSetup, args []string) { h.Component(args[0]).Outdated = args[1:] }),
		"stray": onHosts(func(h *cluster.HostSetup, args []string) {
			h.StrayManifests = []cluster.StrayManifest{{File: "/etc/kubernetes/manifests/" + args[0], Pod: args[1]}}
		}),
		// serves HOSTS +NAME|-NAME|untrusted|rejects...
		"serves": onHosts(editHandshake),
		// kubeconfig-server NAME, cert-san NAME: one in kubeadm-config.
		"kubeconfig-server": func(v lineContext) { v.Setup.ServerName = v.args[0] },
		"cert-san": func(v lineContext) {
			v.Setup.Kubeadm.ServingNames = append(slices.Clone(v.Setup.Kubeadm.ServingNames), v.args[0])
		},
		// trusts HOSTS FILE [CA...]: "ours" is the cluster's.
		"trusts": onHosts(func(h *cluster.HostSetup, args []string) {
			for i := range h.TrustStores {
				if h.TrustStores[i].File == pki+args[0] {
					h.TrustStores[i].CAs = strings.Fields(strings.ReplaceAll(strings.Join(args[1:], " "), "ours", ca))
				}
			}
		}),
		// credential HOSTS USE CHANGE...: see editCredential.
		"credential": onHosts(editCredential),
		// token-keys HOSTS SIGNS ACCEPTS,... [pending]
		"token-keys": onHosts(func(h *cluster.HostSetup, args []string) {
			keys := h.TokenKeys
			keys.Signs, keys.SignsSecrets, keys.Accepts = args[0], args[0], strings.Split(args[1], ",")
			keys.Pending = len(args) > 2
		}),
		"secret-signer": onHosts(func(h *cluster.HostSetup, args []string) { h.TokenKeys.SignsSecrets = args[0] }),
		// encrypts HOSTS RESOURCE KEY,... [pending]: a key is identity, NAME or NAME:SECRET.
		"encrypts": onHosts(editEncryption),
		// client HOST|CONFIGMAP ADDRESS,... [proxied]: where a kubelet or a ConfigMap finds the API.
		"client": addClient,
		// kubelet-expiry HOSTS DAYS
		"kubelet-expiry": onHosts(func(h *cluster.HostSetup, args []string) { h.KubeletExpiry = inDays(args[0]) }),
		// disk HOSTS PATH FREE-MIB SIZE-MIB [FREE-INODES-OF-1000]
		"disk": onHosts(func(h *cluster.HostSetup, args []string) {
			disk := cluster.FileSystem{Path: args[0], HoldsEtcd: args[0] == "/var/lib/etcd"}
			disk.Free, disk.Size = int64(number(args[1]))<<20, int64(number(args[2]))<<20
			if len(args) > 3 {
				disk.Inodes, disk.FreeInodes = 1000, int64(number(args[3]))
			}
			h.Disks = append(h.Disks, disk)
		}),
		// clock HOSTS LEAST MOST: by how many seconds it is ahead.
		"clock": onHosts(func(h *cluster.HostSetup, args []string) {
			h.Clock.Min = time.Duration(number(args[0])) * time.Second
			h.Clock.Max = time.Duration(number(args[1])) * time.Second
		}),
		// slow HOST fsync|commit|PEER SLOW TOTAL: so many took over a second in five minutes.
		"slow": addLatency,
		// elections HOST COUNT MINUTES
		"elections": func(v lineContext) {
			period := time.Duration(number(v.args[2])) * time.Minute
			load := cluster.MemberLoad{ID: v.etcd.ID, LeaderChanges: number(v.args[1]), Period: period}
			v.Load.Members = append(v.Load.Members, load)
		},
		// throttled HOST LEVEL REJECTED WAITING
		"throttled": func(v lineContext) {
			v.Load.Throttling = append(v.Load.Throttling, cluster.Throttling{
				Node: v.args[0], Level: v.args[1], Rejected: number(v.args[2]), Waiting: number(v.args[3]),
				Period: time.Minute,
			})
		},
		// resource NAME OBJECTS MIB
		"resource": func(v lineContext) {
			v.Load.Resources = append(v.Load.Resources, cluster.ResourceUsage{
				Resource: v.args[0], Objects: int64(number(v.args[1])), Bytes: int64(number(v.args[2])) << 20,
			})
		},
	}
}

func editFlag(host *cluster.HostSetup, args []string) {
	component, name := host.Component(args[0]), args[1]
	values := slices.Clone(args[2:])
	if len(values) > 0 && strings.Contains(values[0], "<address>") {
		component.Generic["--"+name] = values[0]
		values[0] = strings.ReplaceAll(values[0], "<address>", host.Components[0].Flag("advertise-address")[0])
	}
	component.Drift = append(component.Drift, cluster.Drift{
		Setting: cluster.Setting{Kind: cluster.SettingFlag, Name: name, Values: values},
		Kubeadm: component.Flag(name),
	})
	setFlag(component, name, values)
}

func editHandshake(host *cluster.HostSetup, args []string) {
	handshake := host.Handshake
	for _, word := range args {
		handshake.Untrusted = handshake.Untrusted || word == "untrusted"
		handshake.RejectsClient = handshake.RejectsClient || word == "rejects"
		handshake.Names = slices.DeleteFunc(handshake.Names, func(name string) bool { return "-"+name == word })
		if name, added := strings.CutPrefix(word, "+"); added {
			handshake.Names = append(handshake.Names, name)
		}
	}
}

func editCredential(host *cluster.HostSetup, args []string) {
	at := slices.IndexFunc(host.Credentials, func(c cluster.Credential) bool { return string(c.Use) == args[0] })
	c := &host.Credentials[at]
	for _, word := range args[1:] {
		change, value, _ := strings.Cut(word, "=")
		map[string]func(){
			"pending":     func() { c.Pending = true },
			"mismatched":  func() { c.Unusable = "does not match its private key" },
			"expires":     func() { c.NotAfter = inDays(value) },
			"begins":      func() { c.NotBefore = inDays(value) },
			"server-only": func() { c.ForClients = false },
			"issuer":      func() { c.Issuers = []string{value} },
			"server-ca":   func() { c.ServerCAs = []string{value} },
			"names":       func() { c.Names = strings.Split(value, ",") },
			"user":        func() { c.User = value },
			"group":       func() { c.Groups = []string{value} },
			"denied":      func() { c.Access = cluster.Failed },
			"unreviewed":  func() { c.Access = cluster.Unknown },
		}[change]()
	}
}

func editEncryption(host *cluster.HostSetup, args []string) {
	var keys []cluster.EncryptionKey
	for word := range strings.SplitSeq(args[1], ",") {
		name, secret, _ := strings.Cut(word, ":")
		key := cluster.EncryptionKey{Provider: "aescbc", Name: name, Digest: secret}
		if word == "identity" {
			key = cluster.EncryptionKey{Provider: word}
		}
		keys = append(keys, key)
	}
	host.Encryption = &cluster.Encryption{
		File: pki + "encryption.yaml", Keys: map[string][]cluster.EncryptionKey{args[0]: keys}, Pending: len(args) > 2,
	}
}

func addClient(v lineContext) {
	client := cluster.APIClient{Name: "the kubelet", Host: v.args[0], Source: "/etc/hosts"}
	if strings.Contains(v.args[0], "-") {
		client = cluster.APIClient{Name: "the ConfigMap " + v.args[0]}
	}
	client.Addresses = strings.Split(v.args[1], ",")
	if len(v.args) > 2 {
		client.Proxied, client.Source = true, "/etc/nginx/nginx.conf"
	}
	v.Setup.Clients = append(v.Setup.Clients, client)
}

func addLatency(v lineContext) {
	slow, total := float64(number(v.args[2])), float64(number(v.args[3]))
	histogram := cluster.Histogram{{UpTo: 0.01, Count: total - slow}, {UpTo: 1, Count: total - slow}, {Count: total}}
	load := cluster.MemberLoad{ID: v.etcd.ID, Period: 5 * time.Minute}
	switch v.args[1] {
	case "fsync":
		load.Fsync = histogram
	case "commit":
		load.Commit = histogram
	default:
		load.RoundTrips = map[cluster.ID]cluster.Histogram{v.Membership().OnHost(v.args[1]).ID: histogram}
	}
	v.Load.Members = append(v.Load.Members, load)
}
