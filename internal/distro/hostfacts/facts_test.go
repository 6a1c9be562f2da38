package hostfacts

import (
	"encoding/base64"
	"slices"
	"strings"
	"testing"

	certutil "k8s.io/client-go/util/cert"
)

// scriptOutput writes pairs of a name and its content as facts.sh does.
func scriptOutput(pairs ...string) string {
	var out strings.Builder
	for pair := range slices.Chunk(pairs, 2) {
		for line := range strings.SplitSeq(pair[1], "\n") {
			out.WriteString(pair[0] + "\x00" + line + "\n")
		}
	}
	return out.String()
}

func TestParseFactsOfANode(t *testing.T) {
	pem, _, err := certutil.GenerateSelfSignedCertKey("ca", nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	f := parseFacts("Welcome to cp1!\n" + scriptOutput(
		"certificate-flag", "--client-ca-file=/etc/kubernetes/pki/ca.crt",
		"certificate-flag", "--tls-cert-file=/etc/kubernetes/pki/broken.crt",
		"hostname", "cp1", "address", "10.0.0.1\nfd00::1",
		"/etc/kubernetes/pki/ca.crt", string(pem), "/etc/kubernetes/pki/broken.crt", "junk",
		"/etc/kubernetes/admin.conf", "    client-certificate-data: "+base64.StdEncoding.EncodeToString(pem),
		"/etc/kubernetes/kubelet.conf", `    server: "https://10.0.0.1:6443"`,
		ManifestDir+"/etcd.yaml", "spec:\n  containers:\n  - name: etcd", ManifestDir+"/kube-scheduler.yaml", "{",
	))
	if f.Hostname != "cp1" || len(f.Addresses) != 2 || f.KubeletServer != "https://10.0.0.1:6443" || f.Etcd != nil {
		t.Errorf("facts: %+v", f)
	}
	if len(f.Certificates) != 2 || !strings.HasPrefix(f.CA, "sha256:") {
		t.Errorf("CA %q, certificates %v", f.CA, f.Certificates)
	}
	if f.StaticPod("etcd") == nil || f.StaticPod("kube-scheduler") != nil || f.StaticPod("kube-apiserver") != nil {
		t.Errorf("only etcd has a valid manifest: %v", f.Manifests)
	}
}

func TestParseFactsOfAnEtcdHost(t *testing.T) {
	for state, active := range map[string]bool{"active": true, "activating": true, "inactive": false, "failed": false} {
		f := parseFacts(scriptOutput(
			"etcd-env", "/etc/etcd.env\n/etc/default/etcd", "/etc/etcd.env", "ETCD_NAME=e1",
			"etcd-state", state, "etcd-created", "1900000000",
		))
		e := f.Etcd
		if e == nil || e.Active != active || e.EnvFile != "/etc/etcd.env" || e.CreatedAt.Unix() != 1900000000 {
			t.Errorf("%s: %+v", state, e)
		}
	}
}

func TestTheFileOfAnHAProxyPodIsOutlined(t *testing.T) {
	const config = "listen api\n  stats auth admin:secret\n  server cp1 192.0.2.1:6443 check\n"
	for _, volume := range []string{"/srv/lb/haproxy.cfg", `"/srv/lb/"`} {
		d := newDisk(t)
		d.write(config, "/srv/lb/haproxy.cfg")
		manifest := "  - image: haproxy:2.8\n    path: /healthz\n  - hostPath:\n      path: " + volume + "\n"
		d.write(d.rooted(manifest), ManifestDir+"/lb.yaml")
		got := d.gather().HAProxyConfigs
		if len(got) != 1 || got["/srv/lb/haproxy.cfg"] != "listen api\nserver cp1 192.0.2.1:6443\n" {
			t.Errorf("%s: %q", volume, got)
		}
	}
}
