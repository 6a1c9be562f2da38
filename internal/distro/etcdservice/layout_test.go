package etcdservice

import (
	"slices"
	"testing"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

func TestANewMemberResemblesItsPeer(t *testing.T) {
	mapping := HostMapping{
		PeerNames: []string{"node1"},
		Name:      "node10",
		Addresses: map[string]string{"192.0.2.2": "192.0.2.21"},
		Taken:     []string{"etcd1", "etcd2"},
	}
	for _, c := range []struct{ name, peer, want string }{
		{"named after its host", "ETCD_NAME=node1", "ETCD_NAME=node10"},
		{"named with a prefix", "ETCD_NAME=etcd-node1", "ETCD_NAME=etcd-node10"},
		{"numbered", "ETCD_NAME=etcd1", "ETCD_NAME=etcd3"},
		{"named by no rule", "ETCD_NAME=default", "ETCD_NAME=node10"},
		{
			"loopback stays",
			"ETCD_LISTEN_CLIENT_URLS=https://192.0.2.2:2379,https://127.0.0.1:2379",
			"ETCD_LISTEN_CLIENT_URLS=https://192.0.2.21:2379,https://127.0.0.1:2379",
		},
		{"0.0.0.0 stays", "ETCD_LISTEN_PEER_URLS=https://0.0.0.0:2380", "ETCD_LISTEN_PEER_URLS=https://0.0.0.0:2380"},
		{
			"a network that the host is not on",
			"ETCD_ADVERTISE_CLIENT_URLS=https://198.51.100.2:2379,https://192.0.2.2:2379",
			"ETCD_ADVERTISE_CLIENT_URLS=https://192.0.2.21:2379",
		},
		{
			"certificates by host",
			"ETCD_CERT_FILE=/ssl/node1/member-node1.pem\nETCD_KEY_FILE=/ssl/node11-key.pem",
			"ETCD_CERT_FILE=/ssl/node1/member-node10.pem\nETCD_KEY_FILE=/ssl/node11-key.pem",
		},
		{"the data directory and comments stay", "# a\nETCD_DATA_DIR=/srv/node1", "# a\nETCD_DATA_DIR=/srv/node1"},
		{"it can never bootstrap a cluster", "ETCD_FORCE_NEW_CLUSTER=true\nETCD_DISCOVERY_SRV=example.com\nA=b", "A=b"},
	} {
		peer := &Service{Env: ParseEnv("ETCD_INITIAL_CLUSTER_STATE=new\n" + c.peer)}
		got := peer.MapTo(mapping).Env.String()
		if got != "ETCD_INITIAL_CLUSTER_STATE=existing\n"+c.want+"\n" {
			t.Errorf("%s:\n%s", c.name, got)
		}
	}
}

func TestOwnFilesLeaveTheCAOut(t *testing.T) {
	service := &Service{EnvFile: "/env", Env: ParseEnv(`ETCD_TRUSTED_CA_FILE=/ca
ETCD_CERT_FILE=/m.crt
ETCD_KEY_FILE=/m.key
ETCD_PEER_CERT_FILE=/m.crt
ETCD_PEER_KEY_FILE=/m.key
ETCDCTL_CERT=/a.crt
ETCDCTL_KEY=/a.key`)}
	got := service.OwnFiles()
	if !slices.Equal(got, []string{"/m.crt", "/m.key", "/a.crt", "/a.key", "/env"}) {
		t.Errorf("own files: %v", got)
	}
	got = service.CAFiles()
	if !slices.Equal(got, []string{"/ca"}) {
		t.Errorf("CA files: %v", got)
	}
}

func TestInitialClusterNamesEveryMember(t *testing.T) {
	members := []cluster.Member{
		{ID: 1, Name: "a", PeerURLs: []string{"u1", "u2"}},
		{ID: 2, PeerURLs: []string{"u3"}},
		{ID: 0xf, PeerURLs: []string{"u4"}},
	}
	got, want := initialCluster(members, 2, "b"), "a=u1,a=u2,b=u3,"+cluster.ID(0xf).String()+"=u4"
	if got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
