package vip

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/distro/hostfacts"
)

// guide is the file of kubeadm's guide, with unicast peers and a second address.
const guide = `! Managed by hand { really }
global_defs {
    router_id cp1
}
vrrp_script check {
    script "/usr/bin/curl -k https://10.0.0.11:8443/healthz#x"
    weight -2
}
vrrp_instance VI_1
{
    state MASTER
    interface eth0
    virtual_router_id 51
    priority 101 # cp1 is preferred
    unicast_src_ip 10.0.0.11
    unicast_peer {
        10.0.0.12  # cp2
        10.0.0.13
    }
    virtual_ipaddress { 10.0.0.200/24 dev eth0 label eth0:api }
    track_interface {
        eth0 weight -5
    }
}
vrrp_instance ingress {
	interface eth1
	virtual_router_id 52
	virtual_ipaddress {
		192.168.0.200
	}
}
`

// savedAs gives the forms in which an editor may have saved a file.
func savedAs() map[string]func(string) string {
	return map[string]func(string) string{
		"as is":            func(text string) string { return text },
		"CRLF":             func(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") },
		"BOM":              func(text string) string { return "\ufeff" + text },
		"no final newline": func(text string) string { return strings.TrimSuffix(text, "\n") },
	}
}

func hostWith(name, config string, addresses ...string) Host {
	facts := &hostfacts.Facts{Hostname: name, Addresses: addresses}
	if config != "" {
		facts.VIP.KeepalivedFiles = map[string]string{"/etc/keepalived/keepalived.conf": config}
		facts.VIP.KeepalivedRunning = true
	}
	return Host{Name: name, Address: addresses[0], Facts: facts}
}

func TestInstancesAreRead(t *testing.T) {
	for form, save := range savedAs() {
		var got []string
		for _, i := range parseConfig(save(guide)).instances() {
			got = append(got, fmt.Sprint(i.group(), i.addresses(), i.priority(), len(i.peers())))
		}
		const want = "[51 10.0.0.200[10.0.0.200] 101 2 52 192.168.0.200[192.168.0.200] 100 0]"
		if fmt.Sprint(got) != want {
			t.Errorf("%s: got %v, want %s", form, got, want)
		}
	}
}

func TestAnEditChangesNoOtherByte(t *testing.T) {
	model := hostWith("cp1", guide, "10.0.0.11", "192.168.0.11", "10.0.0.200")
	newHost := copier{
		model:  model,
		joiner: hostWith("cp3", "", "10.0.0.13", "192.168.0.13"),
		peer:   inspection{"link eth0 10.0.0.200/24", "link eth0 10.0.0.11/24", "link eth1 192.168.0.11/24"},
		own:    inspection{"link eth0 192.168.0.13/24", "link ens3 10.0.0.13/24"},
	}
	limits := priorities{"51 10.0.0.200": 100, "52 192.168.0.200": 90}
	standby := []string{
		"state MASTER", "state BACKUP",
		"priority 101", "priority 100",
	}
	for name, c := range map[string]struct {
		edit func(config) config
		// changes holds pairs of old and new text.
		changes []string
	}{
		"a standby": {
			func(c config) config { return c.asStandby(limits) },
			append([]string{"\tinterface eth1", "\tpriority 90\n\tinterface eth1"}, standby...),
		},
		"a new peer": {
			func(c config) config { return c.withPeer(func(string) string { return "10.0.0.1" }) },
			[]string{"10.0.0.12", "10.0.0.1\n        10.0.0.12"},
		},
		"a peer that is listed": {
			func(c config) config { return c.withPeer(func(string) string { return "10.0.0.13" }) },
			nil,
		},
		"the removal of a peer": {
			func(c config) config { return c.withoutPeers([]string{"10.0.0.12", "10.0.0.1"}) },
			[]string{"        10.0.0.12  # cp2\n", ""},
		},
		"the removal of every peer": {
			func(c config) config { return c.withoutPeers([]string{"10.0.0.12", "10.0.0.13"}) },
			[]string{"        10.0.0.12  # cp2\n", ""},
		},
		"a new host": {
			func(c config) config { return newHost.keepalivedConfig(c, limits) },
			append([]string{
				"router_id cp1", "router_id cp3",
				"10.0.0.11", "10.0.0.13",
				"10.0.0.12  # cp2\n        10.0.0.13", "10.0.0.11\n        10.0.0.12  # cp2",
				"eth0", "ens3",
				"\tinterface eth1", "\tpriority 90\n\tinterface eth0",
			}, standby...),
		},
	} {
		want := strings.NewReplacer(c.changes...).Replace(guide)
		for form, save := range savedAs() {
			got := c.edit(parseConfig(save(guide))).text
			if got != save(want) {
				t.Errorf("%s, %s: got\n%s\nwant\n%s", name, form, got, want)
			}
		}
	}
}

func TestAPeerOnTheLineOfItsBraceIsRemovedAlone(t *testing.T) {
	const text = "vrrp_instance a {\n unicast_peer { 10.0.0.2\n 10.0.0.3\n 10.0.0.4 }\n priority 7\n}\n"
	edited := parseConfig(text).withoutPeers([]string{"10.0.0.2", "10.0.0.4"})
	i := edited.instances()[0]
	if len(i.peers()) != 1 || i.peers()[0].at(0) != "10.0.0.3" || i.priority() != 7 {
		t.Errorf("got %q", edited.text)
	}
}

func TestLinesThatDependOnTheHostAreFound(t *testing.T) {
	for line, want := range map[string]string{
		"@cp1 priority 101":    "@cp1 priority",
		"priority ${PRIORITY}": "priority ${PRIORITY}",
		"priority 101 # $5":    "",
	} {
		got := parseConfig("vrrp_instance a {\n" + line + "\n}").hostSpecificLine()
		if got != want {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
}

func TestANewPriorityPreemptsNoRunningPeer(t *testing.T) {
	withPriority := func(priority string) Host {
		return hostWith("cp", strings.Replace(guide, "priority 101", "priority "+priority, 1), "10.0.0.11")
	}
	stopped := withPriority("10")
	stopped.Facts.VIP.KeepalivedRunning = false
	for want, peers := range map[int][]Host{
		99:  {withPriority("101"), withPriority("99"), stopped},
		254: {withPriority("255")},
	} {
		got := lowestPriorities(peers)["51 10.0.0.200"]
		if got != want {
			t.Errorf("got %d, want %d", got, want)
		}
	}
}

func FuzzEditsTakeAnyText(f *testing.F) {
	for _, seed := range []string{guide, "}}{{", "vrrp_instance a {\npriority\nstate\nunicast_peer {\n\"\"\n}", `"`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		same := func(value string) string { return value }
		c := parseConfig(text)
		if c.forHost(hostMapping{same, same, same}).withoutPeers(nil).text != text {
			t.Error("an edit that changes nothing has changed the text")
		}
		c.asStandby(priorities{" ": 1}).withPeer(func(string) string { return "::1" }).withoutPeers([]string{"::1"})
	})
}
