//go:build e2e

package e2e

import (
	"os"
	"regexp"
)

// secret matches a PEM key by its header or its body, the same in base64, an OpenSSH key, a
// bootstrap token, a service account's token, and the password that the lab's users have.
var secret = regexp.MustCompile(`PRIVATE KEY|M(II|IG|Hc)[A-Za-z0-9+/]{60}|LS0tLS1CRUdJTi|b3BlbnNzaC1rZXk|` +
	`\b[a-z0-9]{6}\.[a-z0-9]{16}\b|eyJhbGciOi|open sesame`)

// holdsNoSecret is applied to the output of every command of ours that a test runs, and to what they store.
func (r rig) holdsNoSecret(what, text string) {
	r.Helper()
	at := secret.FindStringIndex(text)
	if at != nil {
		r.Errorf("%s holds a secret after %q", what, text[max(at[0]-200, 0):at[0]])
	}
}

// secretsWouldBeSeen shows that the search finds each of the lab's real secrets.
func secretsWouldBeSeen(r rig) {
	sshKey, err := os.ReadFile(r.lab.SSHKey())
	r.must(err)
	for name, text := range map[string]string{
		"the SSH key's body":        regexp.MustCompile(`-----.*`).ReplaceAllString(string(sshKey), ""),
		"the CA key's body":         r.on("cp1", "sed /-----/d /etc/kubernetes/pki/ca.key"),
		"the kubeconfig's key":      r.get("config view --raw -o jsonpath={.users[0].user.client-key-data}"),
		"a bootstrap token":         r.on("cp1", "kubeadm token generate"),
		"a service account's token": r.get("create token default"),
	} {
		if !secret.MatchString(text) {
			r.Errorf("%s would pass unseen", name)
		}
	}
}
