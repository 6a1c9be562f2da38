package redact

import (
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"math/rand/v2"
	"strings"
	"testing"
)

// In each line, the secret is what stands between « and ».
func TestTextLosesItsSecrets(t *testing.T) {
	for _, line := range []string{
		`kubeadm join lb:6443 --token «plainword» --control-plane`,
		`FLAG: --oidc-client-secret="«two words»"`,
		`--certificate-key=«abc123»`,
		`["server","--token","«plainword»","--debug"]`,
		`using abcdef.«0123456789abcdef» to join`,
		`bootstrap:07401b.«fzyxwvutsrqponml»`,
		`key is «e6a2eb8581237ab72a4f494f30285ec12a9694d750b9785706a83bfcbbbd2204»`,
		`      - secret: «c2VjcmV0IGlzIHNlY3VyZQ==»`,
		`loaded «dGhpcyBpcyBwYXNzd29yZCBhbmQgMzIgYnl0ZXMhISE=» from disk`,
		`    client-key-data: «LS0tLS1CRUdJTg»`,
		`dial postgres://kine:«p@ss/w0rd»@db:5432/k3s failed`,
		`proxy http://:«hunter2»@proxy:3128`,
		`clone https://«ghp_abcdefgh»@example.com/repo`,
		`mysql://k3s:«hunter2»@tcp(db:3306)/k3s`,
		`k3s:«hunter2»@tcp(db:3306)/k3s`,
		`GET https://hooks.example.com/admit?timeout=10s&access_token=«plainword»`,
		`POST https://hooks.example.com/services/«xoxbA9dK2mQ7vL4pZ8wN3rT6»/admit`,
		`curl -H "Authorization: Bearer «plainword»" https://cp1`,
		`curl -H "Authorization: Basic «YTpiYw==»"`,
		`etcdctl --user root:«hunter2» member list`,
		`sent «eyJhbGciOiJub25lIn0.eyJzdWIiOiJhIn0.c2ln» upstream`,
		`AWS_SECRET_ACCESS_KEY=«plainword» aws s3 ls`,
		`id «AKIAIOSFODNNEXAMPLEX» was refused`,
		`PGPASSWORD='«a b»' psql`,
		`{"level":"info","password":"«a\"b»","n":1}`,
		`err="bad config: {\"apiKey\":\"«plainword»\"}"`,
		`msg="connecting with password=«hunter2» to db"`,
		`login with password "«hunter2»" failed`,
		`&Container{Env:[]EnvVar{EnvVar{Name:VAULT_TOKEN,Value:«plainword»,ValueFrom:nil,},}`,
		`{"name":"OS_PASSWORD","value":"«hunter2»"}`,
		`K10abcdef0123456789::«server:plainword»`,
		`    auth_pass «hunter2»`,
		`Response Body: {"kind":"Secret","data":{"x":"«aHVudGVyMg»"}}`,
		`patch {"stringData":{"x":"«hunter2»"}}`,
		`        00000010  68 75 6e 74 65 72 32 00  |«hunter2».|`,
		`KeyData:[]uint8{«0x2d, 0x2d», 0x2d, 0x2d, 0x2d, 0x42, 0x45, 0x47, 0x49, 0x4e, 0x20, 0x52, 0x1, 0x2, 0x3, 0x4}`,
		"t stdout F -----BEGIN EC PRIVATE KEY-----\nt stdout F «short»\nt stdout F -----END EC PRIVATE KEY-----",
		`key="-----BEGIN PRIVATE KEY-----\n«short»\n-----END PRIVATE KEY-----\n"`,
		`«tail==»\n-----END RSA PRIVATE KEY-----`,
		"t stdout F «tail==»\nt stdout F -----END RSA PRIVATE KEY-----",
		`identity AGE-SECRET-KEY-«1QQPZRFR7ZZ2WCV7XMSKFC4MQJ5GLZ3DWYHXNJ8TT4Q0YFGP6E9SQ3XKL2M»`,
	} {
		_, secret, _ := strings.Cut(line, "«")
		secret, _, _ = strings.Cut(secret, "»")
		got := New().Text(strings.NewReplacer("«", "", "»", "").Replace(line))
		if strings.Contains(got, secret) || !strings.Contains(got, markPrefix) {
			t.Errorf("%s\nbecame %s", line, got)
		}
	}
}

func TestTextKeepsWhatAnIncidentNeeds(t *testing.T) {
	for _, line := range []string{
		`--enable-bootstrap-token-auth=true --kubelet-client-key=/etc/kubernetes/pki/apiserver-kubelet-client.key`,
		`--service-account-key-file=/etc/kubernetes/pki/sa.pub --authorization-mode=Node,RBAC --client-cert-auth=true`,
		`--feature-gates=MultiCIDRServiceAllocator=true,StructuredAuthenticationConfiguration=true`,
		`--enable-admission-plugins=NodeRestriction,ValidatingAdmissionWebhook,DefaultTolerationSeconds`,
		`E1230 02:44:52.123456 1 controller.go:42] "Error syncing" key="kube-system/coredns-5d78c9869d" err="timeout"`,
		`{"level":"warn","msg":"apply request took too long","request":"key:\"/registry/leases/kube-system/x\" "}`,
		`{"local-member-id":"8e9e05c52164694d","cluster-id":"cdf818194e3a8c32","took":"100.123456ms"}`,
		`Get "https://10.0.0.11:6443/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/cp1?timeout=10s"`,
		`"Unable to authenticate the request" err="invalid bearer token"`,
		`registry.k8s.io/etcd@sha256:e6a2eb8581237ab72a4f494f30285ec12a9694d750b9785706a83bfcbbbd2204`,
		`uid="6f9619ff-8b86-d011-b42d-00c04fc964ff" pod="kube-system/kube-controller-manager-cp1"`,
		`apiserver_request_duration_seconds_bucket{resource="secrets",verb="LIST",le="0.005"} 123456.1234567890123456`,
		`authentication_token_cache_request_total{status="hit"} 1.234567e+09`,
		`ETCD_INITIAL_ADVERTISE_PEER_URLS=https://10.0.0.11:2380`,
		`v1beta1.metrics.k8s.io failed with: MissingEndpoints, flowcontrol.apiserver.k8s.io/v1beta3`,
	} {
		if got := New().Text(line); got != line {
			t.Errorf("%s\nbecame %s", line, got)
		}
	}
}

func TestRandomKeysNeedNoName(t *testing.T) {
	random := rand.NewChaCha8([32]byte{1})
	r := New()
	for range 5000 {
		key := make([]byte, 32)
		_, _ = random.Read(key)
		for _, text := range []string{
			base64.StdEncoding.EncodeToString(key), base64.RawURLEncoding.EncodeToString(key), hex.EncodeToString(key),
		} {
			if got := r.Text("read " + text + " from disk"); !strings.HasPrefix(got, "read "+markPrefix) {
				t.Fatalf("%s became %q", text, got)
			}
		}
	}
}

func TestLearntValuesGoInEveryEncoding(t *testing.T) {
	r := New()
	r.Learn(`open "sesame"/1`, "abc")
	r.LearnEnvironment([]string{"OS_PASSWORD=swordfish", "PWD=/home/ana", "TERM=xterm"})
	got := r.Text(`open "sesame"/1 open \"sesame\"/1 open+%22sesame%22%2F1 b3BlbiAic2VzYW1lIi8x swordfish abc xterm`)
	if strings.Count(got, markPrefix) != 5 || !strings.HasSuffix(got, " abc xterm") {
		t.Errorf("got %s", got)
	}
}

func TestMarksCanBeComparedOnlyWithinOneRedactor(t *testing.T) {
	one, other := New(), New()
	const line = "password=hunter2"
	first := one.Text(line)
	if first != one.Text(line) || first == other.Text(line) || first != one.Text(first) {
		t.Errorf("%s, then %s; from another %s", first, one.Text(first), other.Text(line))
	}
}

func TestStudy(t *testing.T) {
	var pod any
	err := json.Unmarshal([]byte(`{
		"metadata": {"annotations": {"kubectl.kubernetes.io/last-applied-configuration": "SECRET",
			"a/token": "SECRET1"}},
		"command": ["etcd", "--token", "SECRET2", "--name", "cp1", "--password=SECRET 3", "--key-file=/etc/pki/a.key"],
		"env": [{"name": "ANYTHING", "value": "SECRET4x9"}, {"name": "GOGC", "value": "50"},
			{"name": "ETCD_ROOT_PASSWORD", "value": "SECRET5"}, {"name": "MODE", "value": "kube-system"}],
		"extraArgs": [{"name": "oidc-client-secret", "value": "SECRET6"}, {"name": "v", "value": "2"}],
		"tolerations": [{"key": "node-role.kubernetes.io/control-plane"}]}`), &pod)
	if err != nil {
		t.Fatal(err)
	}
	r := New()
	r.Study(pod)
	document, _ := json.Marshal(r.Document(pod))
	got := string(document) + r.Text(" a log has SECRET1, SECRET2, SECRET 3, SECRET4x9 and SECRET6 in kube-system")
	if strings.Contains(got, "SECRET") {
		t.Errorf("a secret is left in %s", got)
	}
	for _, kept := range []string{`"cp1"`, "/etc/pki/a.key", `"50"`, `"2"`, "node-role", "in kube-system"} {
		if !strings.Contains(got, kept) {
			t.Errorf("%s is missing from %s", kept, got)
		}
	}
}

func FuzzText(f *testing.F) {
	f.Add(`a --token b password="c" -----BEGIN PRIVATE KEY----- abcdef.0123456789abcdef`)
	r := New()
	r.Learn("swordfish")
	f.Fuzz(func(t *testing.T, text string) {
		if got := r.Text(text + "swordfish" + text); strings.Contains(got, "swordfish") {
			t.Errorf("got %q", got)
		}
	})
}
