package kubeadm

import (
	"strings"
	"testing"
)

func TestOnlyTheListOfMembersChangesInAManifest(t *testing.T) {
	for _, form := range []string{"    - %\n", "    - \"%\"\r\n", "  - '%' # ours\n", "- %"} {
		manifest := func(urls string) string {
			const lookalikes = "\ufeff# - --etcd-servers=old\n    - --etcd-servers-overrides=/events#https://x\n"
			return lookalikes + strings.Replace(form, "%", "--etcd-servers="+urls, 1)
		}
		got, err := withEtcdServers(manifest("https://a:2379"), "--etcd-servers=$1,b")
		if err != nil || got != manifest("$1,b") {
			t.Errorf("%q: got %q, %v", form, got, err)
		}
	}
	for _, manifest := range []string{
		"",
		"command: [kube-apiserver, --etcd-servers=a]",
		"- --etcd-servers=a\n- --etcd-servers=b\n",
	} {
		if _, err := withEtcdServers(manifest, "--etcd-servers=c"); err == nil {
			t.Errorf("%q was edited", manifest)
		}
	}
}

func TestEndpointsInKubeadmsConfiguration(t *testing.T) {
	const before = `---
kind: InitConfiguration
---
# Ours.
kind: ClusterConfiguration
etcd:
  external:
    endpoints: ["https://a:2379"]
    caFile: /ca # Do not move.
---
`
	for _, text := range []string{before, "\ufeff" + strings.ReplaceAll(before, "\n", "\r\n")} {
		got, changed, err := withEtcdEndpoints(text, []string{"https://b:2379", "https://c:2379"})
		if err != nil || !changed || strings.Contains(got, "//a:") {
			t.Fatalf("changed %t, %v:\n%s", changed, err, got)
		}
		for _, kept := range []string{
			"kind: InitConfiguration\n", "\n---\n", "# Ours.", "caFile: /ca # Do not move.",
			"https://b:2379", "https://c:2379",
		} {
			if !strings.Contains(got, kept) {
				t.Errorf("%q is missing:\n%s", kept, got)
			}
		}
		again, changed, err := withEtcdEndpoints(got, []string{"https://c:2379", "https://b:2379"})
		if changed || err != nil || again != got {
			t.Errorf("another order of the same members: changed %t, %v", changed, err)
		}
	}
	_, changed, err := withEtcdEndpoints("etcd: {local: {}}", []string{"u"})
	if changed || err != nil {
		t.Errorf("a stacked etcd: changed %t, %v", changed, err)
	}
	for _, text := range []string{"etcd: [", "etcd: {external: {endpoints: {a: b}}}"} {
		if _, _, err := withEtcdEndpoints(text, []string{"u"}); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func TestTheEndpointHasAPort(t *testing.T) {
	for given, want := range map[string]string{
		"api":           "api:6443",
		"api:443":       "api:443",
		"[2001:db8::1]": "[2001:db8::1]:6443",
		"2001:db8::1":   "[2001:db8::1]:6443",
	} {
		got := (&Config{ControlPlaneEndpoint: given}).Endpoint()
		if got != want {
			t.Errorf("%s: got %s", given, got)
		}
	}
}
