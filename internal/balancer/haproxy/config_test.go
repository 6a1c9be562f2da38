package haproxy

import (
	"strings"
	"testing"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

const sample = "defaults\r\n\tdefault-server inter 1s\r\nbackend api\r\n\tserver a 192.0.2.1:6443  check cookie disabled # ours\r\n\r\n# next\r\nbackend web\r\n"

func TestEditsTouchOneLine(t *testing.T) {
	for address, changed := range map[string]string{
		"192.0.2.1":   " disabled # ours\r\n",
		"2001:db8::1": " # ours\r\n\tserver a-2 [2001:db8::1]:6443 check disabled\r\n",
	} {
		b, _ := parseConfig(sample).backend("api")
		_, err := (&view{backend: b}).edit(cluster.Backend{Name: "a", Address: address, Port: 6443}, lb.Down)
		if want := strings.Replace(sample, " # ours\r\n", changed, 1); err != nil || b.file() != want {
			t.Errorf("%s: got %q and %v, want %q", address, b.file(), err, want)
		}
	}
}

func FuzzConfig(f *testing.F) {
	f.Add(sample, "b")
	f.Fuzz(func(t *testing.T, text, name string) {
		c := parseConfig(text)
		if c.String() != text {
			t.Fatalf("parsing changed the file to %q", c)
		}
		b, err := c.backend("api")
		if err != nil {
			return
		}
		b.monitor()
		b.setMonitor(cluster.Monitor{Type: "HTTPS", URLPath: "/#", ExpectedCodes: "200"})
		_, _ = (&view{backend: b}).edit(cluster.Backend{Name: name, Address: "192.0.2.9", Port: 6443}, lb.Down)
		if !strings.HasPrefix(b.file(), b.before.String()) || !strings.HasSuffix(b.file(), b.after.String()) {
			t.Fatalf("another section changed: %q", b.file())
		}
	})
}

func FuzzReply(f *testing.F) {
	f.Add("1\n# srv_name srv_addr srv_fqdn srv_port srv_uweight srv_admin_state srv_check_state\na ::1 - 1 1 8 6\n\n" +
		"# svname,status,check_status,tracked,scur\na,DRAIN,* L7OK,,0\n\n")
	f.Fuzz(func(t *testing.T, reply string) {
		list, _ := parseServers(reply)
		for _, s := range list {
			if s.inMaintenance() && s.backend().Enabled {
				t.Fatalf("%+v counts as enabled", s)
			}
		}
	})
}
