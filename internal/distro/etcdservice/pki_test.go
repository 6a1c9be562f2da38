package etcdservice

import (
	"slices"
	"strings"
	"testing"
	"time"

	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

func TestOnlyTheFilesOfEtcdsCAAreItsPKI(t *testing.T) {
	files := map[string][]byte{}
	for prefix, ca := range map[string]authority{"/ssl/": newAuthority(), "/ssl/web-": newAuthority()} {
		files[prefix+"ca.pem"] = must(certutil.EncodeCertificates(ca.cert))
		files[prefix+"ca-key.pem"] = must(keyutil.MarshalPrivateKeyToPEM(ca.key))
		cert, key, err := ca.sign(ca.cert, "member", nil, time.Now())
		files[prefix+"member.pem"] = must(cert, err)
		files[prefix+"member-key.pem"] = key
		files[prefix+"both.pem"] = slices.Concat(cert, key)
	}
	pki := selectPKI(files, []string{"/ssl/ca.pem"})
	want := "/ssl/both.pem /ssl/ca-key.pem /ssl/member-key.pem /ssl/member.pem"
	got := strings.Join(pki.Paths(), " ")
	if got != want || pki.CAKey != "/ssl/ca-key.pem" {
		t.Errorf("the files are %s, and the CA's key is %q", got, pki.CAKey)
	}
	delete(files, "/ssl/ca-key.pem")
	pki = selectPKI(files, []string{"/ssl/ca.pem"})
	if pki.CAKey != "" {
		t.Errorf("%s passes for the CA's key", pki.CAKey)
	}
}

func TestABackupScriptIsAdaptedToItsNewHost(t *testing.T) {
	from := &Service{Env: ParseEnv(`ETCD_ADVERTISE_CLIENT_URLS=https://192.0.2.2:2379
ETCDCTL_CERT=/ssl/admin-etcd.pem
ETCDCTL_KEY=/ssl/admin-etcd-key.pem`)}
	to := from.MapTo(HostMapping{PeerNames: []string{"etcd"}, Name: "e2",
		Addresses: map[string]string{"192.0.2.2": "192.0.2.9"}})
	script := "A=https://192.0.2.2:2379 B=https://192.0.2.21:9000 etcdctl --key $d/admin-etcd-key.pem /backup/etcd"
	want := "A=https://192.0.2.9:2379 B=https://192.0.2.21:9000 etcdctl --key $d/admin-e2-key.pem /backup/etcd"
	got := adapt(script, from, to)
	if got != want {
		t.Error(got)
	}
}
