package hostfacts

import (
	"maps"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// gatherVIP runs the real script, on a host where systemctl exits as given.
func (d disk) gatherVIP(systemctl string) VIPFacts {
	script := "ss() { :; }; systemctl() { " + systemctl + "; }\n" + d.rooted(vipScript)
	out, err := exec.CommandContext(d.Context(), "/bin/sh", "-c", script).Output()
	if err != nil {
		d.Fatal(err)
	}
	if strings.Contains(string(out), "hunter2") {
		d.Error("the script printed a password")
	}
	return parseFacts(strings.ReplaceAll(string(out), d.root, "")).VIP
}

func TestKeepalivedsFilesAreReadOnlyIfItIsInUse(t *testing.T) {
	const config = "/etc/keepalived/keepalived.conf"
	const included = "/etc/keepalived/conf.d/api.conf"
	d := newDisk(t)
	d.write("include conf.d/*.conf\r\n", config)
	d.write("vrrp_instance api {\n authentication { auth_pass hunter2 }\n}", included)
	check := func(situation, systemctl string, want ...string) VIPFacts {
		t.Helper()
		facts := d.gatherVIP(systemctl)
		got := slices.Sorted(maps.Keys(facts.KeepalivedFiles))
		if !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", situation, got, want)
		}
		return facts
	}
	check("a disabled service", "false")
	facts := check("a service", "true", included, config)
	if strings.Count(facts.KeepalivedFiles[included], "}") != 2 {
		t.Errorf("a brace went with the password, or with the last line: %q", facts.KeepalivedFiles[included])
	}

	const manifest = "/var/lib/kubectl-cp/vip-released.v1/keepalived.yaml"
	d.write("vrrp_instance api {}\n", "/srv/vrrp/keepalived.conf")
	d.write(d.rooted("  - image: osixia/keepalived\n  - hostPath: {path: /srv/vrrp}\n"), manifest)
	facts = check("a static pod that we have stopped", "false", "/srv/vrrp/keepalived.conf")
	if !facts.Released || facts.Manifests[manifest] == "" {
		t.Errorf("got %+v", facts)
	}
}
