//go:build linux

package inventory

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/sshtest"
)

func node(name, address, role string) corev1.Node {
	var n corev1.Node
	n.Name = name
	n.Labels = map[string]string{"node-role.kubernetes.io/" + role: ""}
	n.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: address}}
	return n
}

func apiserver(nodeName, etcdServers string) corev1.Pod {
	var pod corev1.Pod
	pod.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: "x"}
	pod.Spec.NodeName = nodeName
	pod.Spec.Containers = []corev1.Container{{Command: []string{"kube-apiserver", "--etcd-servers=" + etcdServers}}}
	return pod
}

func wantHosts(t *testing.T, c *Connections, want ...string) {
	t.Helper()
	got := []string{fmt.Sprint(c.Inventory.ControlPlane, c.Inventory.Workers, c.Inventory.Etcd)}
	for _, h := range c.Relevant() {
		got = append(got, describe(h))
	}
	diff := cmp.Diff(want, got)
	if diff != "" {
		t.Error(diff)
	}
}

func TestASwapHasTheSameNamesWhenItResumes(t *testing.T) {
	start := func(nodes ...corev1.Node) *Connections {
		c := &Connections{Inventory: &Inventory{Format: Discovered}}
		sshtest.Must(c.AddSpares(ControlPlane, []string{"ops@192.0.2.4:2222"}))
		nodes = append(nodes, node("w1", "192.0.2.9", "worker"), node("bad", "-oProxyCommand=x", "worker"))
		c.addObjects(nodes, []corev1.Pod{apiserver("cp1", "https://127.0.0.1:2379")})
		return c
	}
	wantHosts(t, start(node("cp1", "192.0.2.1", "unlabelled")),
		"[192.0.2.4 cp1] [w1] []", "192.0.2.4 ops@192.0.2.4:2222 []", "cp1 @192.0.2.1:0 [192.0.2.1]")

	// cp4 has joined, and the Node of cp1 is gone. cp1 must be read, but must not be a spare.
	resumed := start(node("cp4", "192.0.2.4", "control-plane"))
	resumed.Restore("192.0.2.4", "192.0.2.4")
	resumed.Restore("cp1", "192.0.2.1")
	wantHosts(t, resumed, "[192.0.2.4] [w1] []", "192.0.2.4 ops@192.0.2.4:2222 [192.0.2.4]", "cp1 @192.0.2.1:0 []")

	// --abort has no --add.
	aborted := &Connections{Inventory: &Inventory{Format: Discovered}}
	aborted.addObjects([]corev1.Node{node("cp4", "192.0.2.4", "control-plane")}, nil)
	aborted.Restore("192.0.2.4", "192.0.2.4")
	wantHosts(t, aborted, "[192.0.2.4] [] []", "192.0.2.4 @192.0.2.4:0 [192.0.2.4]")
}

func TestOnlyMembersAreInTheEtcdRole(t *testing.T) {
	c := &Connections{Inventory: &Inventory{Format: Discovered}}
	c.addObjects(nil, []corev1.Pod{apiserver("cp1", "https://192.0.2.1:2379,https://removed.example.com:2379")})
	member := []string{"https://[2001:db8::1]:2380", "https://192.0.2.1:2380"}
	if !c.IncludeMember(member) || c.IncludeMember(member) {
		t.Error("want a change the first time only")
	}
	wantHosts(t, c, "[] [] [192.0.2.1]", "192.0.2.1 @192.0.2.1:0 []", "removed.example.com @removed.example.com:0 []")
}

func TestDiscoveredNodeIsReachedByItsAlias(t *testing.T) {
	s, home := sshtest.Start(t), t.TempDir()
	sshtest.Write(t, home+"/.ssh/config", fmt.Sprintf("Host cp1\nHostName 127.0.0.1\nPort %d\n", s.Port))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var list corev1.NodeList
		if strings.HasSuffix(r.URL.Path, "/nodes") {
			list.Items = []corev1.Node{node("cp1", "127.0.0.2", "control-plane")}
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(list)
	}))
	defer server.Close()
	pool := host.NewPool(host.Options{Home: home, AgentSocket: "none", AcceptNewHostKeys: true})
	defer func() { _ = pool.Close() }()
	c := &Connections{Inventory: &Inventory{Format: Discovered}, Pool: pool, DefaultKeyFile: s.KeyFile}
	if err := c.Discover(t.Context(), sshtest.Must(kube.New(&rest.Config{Host: server.URL})), time.Minute); err != nil {
		t.Fatal(err)
	}
	if err := c.SSH("cp1").Connect(t.Context()); err != nil {
		t.Error(err)
	}
}

func TestAnAliasIsListedOnceWithNoAPIAndItsHostDown(t *testing.T) {
	home := t.TempDir()
	sshtest.Start(t) // This skips the test where there is no OpenSSH.
	sshtest.Write(t, home+"/.ssh/config", "Host cp2\nHostName 192.0.2.2\nUser ops\nProxyCommand false\n")
	pool := host.NewPool(host.Options{Home: home, AgentSocket: "none"})
	defer func() { _ = pool.Close() }()
	c := &Connections{Inventory: &Inventory{Format: Discovered}, Pool: pool}
	sshtest.Must(c.Include([]string{"cp2"}))
	if err := c.Discover(t.Context(), nil, time.Minute); err != nil {
		t.Fatal(err)
	}
	c.IncludeMember([]string{"https://192.0.2.2:2380"})
	wantHosts(t, c, "[] [] [cp2]", "cp2 @cp2:0 []")
}

func TestInvalidTargets(t *testing.T) {
	for _, text := range []string{"", "-oX", "a:0", "a:b", "10.1", "a b", "$(x)@a", "ops:hunter2@a"} {
		_, err := ParseTarget(text)
		if err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v", text, err)
		}
	}
}
