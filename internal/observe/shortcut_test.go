package observe

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

func TestWhereAShortcutLeads(t *testing.T) {
	api, err := kube.New(&rest.Config{Host: "https://127.0.0.1:1"})
	if err != nil {
		t.Fatal(err)
	}
	advertising := map[string]*corev1.Pod{kube.APIServer: {Spec: corev1.PodSpec{Containers: []corev1.Container{{Args: []string{"--advertise-address=127.0.0.3"}}}}}}
	for name, test := range map[string]struct {
		site *site
		want string
	}{
		"the Node's address":         {&site{addresses: []string{"127.0.0.2"}}, "127.0.0.2"},
		"the apiserver's own":        {&site{addresses: []string{"127.0.0.2", "127.0.0.3"}, pods: advertising}, "127.0.0.3"},
		"one that another node has":  {&site{addresses: []string{"127.0.0.9"}}, ""},
		"no address":                 {&site{}, ""},
		"a host that is seen by SSH": {&site{addresses: []string{"127.0.0.2"}, listed: &hostFacts{}}, ""},
	} {
		p := &pass{Observer: &Observer{API: api, Shortcuts: true}, conn: api.Conn(), sites: []*site{test.site, {addresses: []string{"127.0.0.9"}}}}
		got := ""
		if c := p.newShortcut(t.Context(), test.site); c != nil {
			got = c.host
		}
		if got != test.want {
			t.Errorf("%s: %q, want %q", name, got, test.want)
		}
	}
}

func TestAShortcutLeadsOnlyToAVerifiableMemberOnItsNode(t *testing.T) {
	for member, want := range map[string]bool{"https://127.0.0.2:2379": true, "http://127.0.0.2:2379": false, "https://127.0.0.1:2379": false, "": false} {
		if got := (&shortcut{host: "127.0.0.2"}).serving(member) != nil; got != want {
			t.Errorf("%q: %t", member, got)
		}
	}
}
