package haproxy

import (
	"strings"
	"testing"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

func TestEditsTouchOneLine(t *testing.T) {
	for address, changed := range map[string]string{
		"192.0.2.1":   " disabled # ours\r\n",
		"2001:db8::1": " # ours\r\n\tserver a-2 [2001:db8::1]:6443 check disabled\r\n",
	} {
		b, _ := parseConfig(sample).backend("api")
		_, err := (&view{backend: b}).edit(cluster.Backend{Name: "a", Address: address, Port: 6443}, lb.Down)
		want := strings.Replace(sample, " # ours\r\n", changed, 1)
		if err != nil || b.file() != want {
			t.Errorf("%s: got %q and %v, want %q", address, b.file(), err, want)
		}
	}
}

// Each case edits the server n at 192.0.2.9:6443, in a backend that holds the given lines.
func TestEdit(t *testing.T) {
	const a, n = "  server a 192.0.2.1:6443", "  server n 192.0.2.9:6443"
	for name, c := range map[string]struct {
		state       lb.State
		running     servers
		lines, want string
	}{
		"up already":   {state: lb.Up, lines: n + "  check", want: n + "  check"},
		"down already": {state: lb.Down, lines: n + " disabled check", want: n + " disabled check"},
		"down":         {state: lb.Closed, lines: n + " check# note", want: n + " check disabled# note"},
		"up":           {state: lb.Up, lines: n + " disabled check", want: n + " check"},
		"up against the defaults": {
			state: lb.Up,
			lines: "  default-server disabled\n" + n,
			want:  "  default-server disabled\n" + n + " enabled",
		},
		"down by the defaults": {
			state: lb.Down,
			lines: "  default-server disabled\n" + n + " enabled",
			want:  "  default-server disabled\n" + n,
		},
		"up from weight 0": {
			state: lb.Up,
			lines: a + " weight 7\n" + n + " weight 0",
			want:  a + " weight 7\n" + n + " weight 7",
		},
		"found under any name": {
			state: lb.Down,
			lines: "  server x 192.0.2.9:6443",
			want:  "  server x 192.0.2.9:6443 disabled",
		},
		"found by the process": {
			state: lb.Down, running: servers{{name: "x", address: "192.0.2.9", port: 6443}},
			lines: "  server x cp9.example:6443", want: "  server x cp9.example:6443 disabled",
		},

		"removed under every name": {state: lb.Absent, lines: n + "\n  server x 192.0.2.9:6443\n" + a, want: a},
		"lookalikes stay": {
			state: lb.Absent,
			lines: "#" + n + "\n  server n 192.0.2.99:6443\n  server x 192.0.2.9:443",
			want:  "#" + n + "\n  server n 192.0.2.99:6443\n  server x 192.0.2.9:443",
		},

		"added like its peer": {
			state: lb.Up,
			lines: a + " id 4 check cookie a weight 0 disabled\n",
			want:  a + " id 4 check cookie a weight 0 disabled\n" + n + " check\n",
		},
		"added unlike a backup": {
			state: lb.Up,
			lines: a + " rise 1\n  server z 192.0.2.2:6443 backup\n",
			want:  a + " rise 1\n" + n + " rise 1\n  server z 192.0.2.2:6443 backup\n",
		},
		"added after a missing LF": {state: lb.Down, lines: a, want: a + "\n" + n + " disabled\n"},
		"added first, and checked": {
			state: lb.Up,
			lines: "  option httpchk\n\n# web\n",
			want:  "  option httpchk\n" + n + " check check-ssl verify none\n\n# web\n",
		},
		"added first, with defaults": {
			state: lb.Up,
			lines: "  default-server check\n",
			want:  "  default-server check\n" + n + "\n",
		},

		"a template": {
			state: lb.Up,
			lines: "  server-template s 3 api.example:6443",
			want:  "error: uses server-template",
		},
		"a condition":    {state: lb.Down, lines: ".if defined(X)\n" + n + "\n.endif", want: "error: uses .if"},
		"a tracked peer": {state: lb.Up, lines: a + " track other/a", want: "error: cannot be copied"},
		"no port": {
			state:   lb.Down,
			running: servers{{name: "n", address: "192.0.2.9"}},
			lines:   "  server n 192.0.2.9",
			want:    "error: no port of its own",
		},
		"an edit that was never loaded": {
			state: lb.Absent, running: servers{{name: "n", address: "192.0.2.1", port: 6443}},
			lines: n, want: "error: 192.0.2.9:6443 in the file and 192.0.2.1:6443 in the running HAProxy",
		},
	} {
		const header = "backend api\n"
		b := apiBackend(t, header+c.lines)
		target := cluster.Backend{Name: "n", Address: "192.0.2.9", Port: 6443}
		_, err := (&view{backend: b, running: c.running}).edit(target, c.state)
		expect(t, name, outcome(strings.TrimPrefix(b.file(), header), err), c.want)
	}
}

func TestNewServerNeedsAPlainNameAndAnAddress(t *testing.T) {
	for _, c := range []struct{ name, address, want string }{
		{"two words", "192.0.2.9", "error: not a name that HAProxy allows"},
		{"", "192.0.2.9", "error: not a name that HAProxy allows"},
		{"n", "cp9.example", "error: only by its IP address"},
	} {
		expect(t, c.name, outcome("", apiBackend(t, sample).addServer(c.name, c.address, 6443)), c.want)
	}
}

func TestAddCommand(t *testing.T) {
	for options, want := range map[string]string{
		"":                                  "add server api/n 192.0.2.9:6443 check inter 1s",
		`inter "2s" disabled resolvers dns`: "add server api/n 192.0.2.9:6443 check inter 2s",
		`ca-file "$CA"`:                     "error: a variable or a special character",
		`agent-send "a b"`:                  "error: a variable or a special character",
	} {
		b := apiBackend(t, "defaults\n default-server check inter 1s\nbackend api\n server n 192.0.2.9:6443 "+options)
		expect(t, options, outcome(b.addCommand("n")), want)
	}
}
