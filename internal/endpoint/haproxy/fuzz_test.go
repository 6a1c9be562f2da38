package haproxy

import (
	"strings"
	"testing"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

func FuzzConfig(f *testing.F) {
	f.Add(sample, "b")
	f.Add("defaults d\n default-server disabled\nlisten api from d\n"+
		" option httpchk GET /\n server n 192.0.2.9:6443 weight 0", "n")
	f.Add("backend api\n server 'a b' [::1]:6443 check # \"\n"+
		" server x ipv4@192.0.2.9:6443 \\# enabled\nfrontend f\n", "a")
	f.Add("backend api\n.if defined(X)\n server-template s 3 api.example:6443\n.endif\n", "s1")
	f.Fuzz(func(t *testing.T, text, name string) {
		c := parseConfig(text)
		if c.String() != text {
			t.Fatalf("parsing changed the file to %q", c)
		}
		b, err := c.backend("api")
		if err != nil || validateName(name) != nil {
			return
		}
		b.monitor()
		b.setMonitor(cluster.Monitor{Type: "HTTPS", URLPath: "/#", ExpectedCodes: "200"})
		target := cluster.Backend{Name: name, Address: "192.0.2.9", Port: 6443}
		if _, err = (&view{backend: b}).edit(target, lb.Down); err != nil {
			return
		}
		if !strings.HasPrefix(b.file(), b.before.String()) || !strings.HasSuffix(b.file(), b.after.String()) {
			t.Fatalf("another section changed: %q", b.file())
		}
		reread, err := parseConfig(b.file()).backend("api")
		if err != nil {
			t.Fatalf("%q: %v", b.file(), err)
		}
		names, err := reread.serversAt(target, nil)
		if err == nil && len(names) == 0 {
			t.Fatalf("the server is not in %q", b.file())
		}
	})
}

func FuzzReply(f *testing.F) {
	f.Add(stateHeader + stateRow + statHeader + statRow + "\n")
	f.Add(stateHeader + "3 a - 32 1 6 cp1.example 6443\n" + statHeader + "api,a,0,MAINT (resolution),,,\n")
	f.Add(stateHeader + "3 a ::1 8 1 6 - 6443\n" + statHeader + "api,a,1,DRAIN 1/2,b/a,* L7OK,\n")
	f.Add(stateHeader + stateRow + statHeader + "api,\"a,2")
	f.Add("Can't find backend.\n\nNo such proxy.\n\n")
	f.Fuzz(func(t *testing.T, reply string) {
		list, _ := parseServers(reply)
		for _, s := range list {
			b := s.backend()
			if s.inMaintenance() && b.Enabled || strings.HasPrefix(s.status, "DOWN") && b.Health == cluster.OK {
				t.Fatalf("%+v reads as %+v", s, b)
			}
		}
	})
}
