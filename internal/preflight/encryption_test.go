package preflight

import (
	"context"
	"fmt"
	"strings"
	"testing"
)

// encryptionFile has the keys for Secrets, each a letter. A capital one has the same name and another secret.
func encryptionFile(keys string) []byte {
	if keys == "" {
		return nil
	}
	text := "resources:\n- resources: [secrets]\n  providers:\n"
	for _, key := range strings.Split(keys, "") {
		if key == "-" {
			text += "  - identity: {}\n"
		} else {
			text += fmt.Sprintf("  - aescbc: {keys: [{name: k%s, secret: hidden%s}]}\n", strings.ToLower(key), key)
		}
	}
	return []byte(text)
}

func TestAKeyIsRotatedInThreeRuns(t *testing.T) {
	for _, c := range []struct{ before, after, want string }{
		{"a a", "ab", ""},
		{"ab ab", "ba", ""},
		{"ba ab", "ba", ""},
		{"ba ba", "b", ""},
		{"a a", "ba", "the aescbc key kb, which cp2 cannot read yet"},
		{"ab a", "ba", "which cp2 cannot read yet"},
		{"a a", "A", "cp1 writes secrets with the aescbc key ka, which the new encryption file lacks"},
		{"a- a-", "", "which the new encryption file lacks"},
		{" ", "-a", ""},
		{" ", "a-", "cannot read yet"},
		{"", "a-", ""},
		{"", "a", "cp1 writes secrets with no key (identity)"},
	} {
		var changes []encryptionChange
		for i, keys := range strings.Split(c.before, " ") {
			node := fmt.Sprint("cp", i+1)
			changes = append(changes, encryptionChange{node, encryptionFile(keys), encryptionFile(c.after)})
		}
		got := verdictOf(storage{storedValues{}, noFlags}.checkEncryption(t.Context(), changes))
		if !strings.Contains(got, c.want) || c.want == "" && got != "" || strings.Contains(got, "hidden") {
			t.Errorf("from %q to %q: %q, want %q", c.before, c.after, got, c.want)
		}
	}
}

func TestABrokenEncryptionFileIsNotQuoted(t *testing.T) {
	change := encryptionChange{"cp1", encryptionFile("a"), []byte("secret: hidden: x")}
	err := storage{}.checkEncryption(t.Context(), []encryptionChange{change})
	if err == nil || strings.Contains(err.Error(), "hidden") {
		t.Error(err)
	}
}

type storedValues map[string]string

func (s storedValues) EachValue(_ context.Context, prefix string, visit func(string, []byte)) error {
	for key, value := range s {
		if strings.HasPrefix(key, prefix) {
			visit(key, []byte(value))
		}
	}
	return nil
}

func noFlags(string) []string { return nil }

func verdictOf(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

func TestAKeyStaysWhileAnObjectNeedsIt(t *testing.T) {
	const withA, withB, secret = "k8s:enc:aescbc:v1:ka:x", "k8s:enc:aescbc:v1:kb:x", "/registry/secrets/shop/login"
	for name, c := range map[string]struct{ resource, before, after, key, value, want string }{
		"not written again":    {"secrets", "ba", "b", secret, withA, "the aescbc key ka: secrets/shop/login"},
		"written again":        {"secrets", "ba", "b", secret, withB, ""},
		"a longer name":        {"secrets", "ba", "b", secret, "k8s:enc:aescbc:v1:ka2:x", ""},
		"another secret":       {"secrets", "ba", "bA", secret, withA, "secrets/shop/login"},
		"still plain":          {"secrets", "a-", "a", secret, "k8s\x00", "no key (identity)"},
		"a built-in group":     {"deployments.apps", "a-", "a", "/registry/deployments/a/b", "k8s", "deployments/a/b"},
		"plain, and to stay":   {"deployments.apps", "a-", "a", "/registry/pods/a/b", "k8s", ""},
		"another name in etcd": {"ingresses.networking.k8s.io", "ba", "b", "/registry/ingress/a/b", withA, "a/b"},
		"a wildcard":           {"'*.*'", "ba", "b", "/registry/example.com/cats/a", withA, "cats.example.com/a"},
	} {
		file := func(keys string) []byte {
			return []byte(strings.Replace(string(encryptionFile(keys)), "secrets", c.resource, 1))
		}
		changes := []encryptionChange{{"cp1", file(c.before), file(c.after)}}
		got := verdictOf(storage{storedValues{c.key: c.value}, noFlags}.checkEncryption(t.Context(), changes))
		if !strings.Contains(got, c.want) || c.want == "" && got != "" {
			t.Errorf("%s: %q, want %q", name, got, c.want)
		}
	}
}

func TestAKeyStaysIfEtcdCannotBeRead(t *testing.T) {
	separate := func(string) []string { return []string{"/secrets#https://192.0.2.1:2379"} }
	for _, s := range []storage{{nil, noFlags}, {storedValues{}, separate}} {
		err := s.checkEncryption(t.Context(), []encryptionChange{{"cp1", encryptionFile("ba"), encryptionFile("b")}})
		if !strings.Contains(verdictOf(err), "cannot be read") {
			t.Error(err)
		}
	}
}
