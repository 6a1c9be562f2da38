package backup_test

import (
	"bytes"
	"crypto"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"
	"testing"

	"filippo.io/age"
	"golang.org/x/crypto/ssh"

	"github.com/kubectlcp/kubectl-cp/internal/backup"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/backuptest"
)

type keyPair struct{ public, private string }

func sshPair(key crypto.Signer, passphrase string) keyPair {
	block := must(ssh.MarshalPrivateKey(key, ""))
	if passphrase != "" {
		block = must(ssh.MarshalPrivateKeyWithPassphrase(key, "", []byte(passphrase)))
	}
	public := bytes.TrimSpace(ssh.MarshalAuthorizedKey(must(ssh.NewPublicKey(key.Public()))))
	return keyPair{string(public) + " ana@laptop", string(pem.EncodeToMemory(block))}
}

func classicKey() *age.X25519Identity {
	return must(age.GenerateX25519Identity()) //nolint:staticcheck // Most users have this kind.
}

func answer(passphrase string) func() ([]byte, error) {
	return func() ([]byte, error) { return []byte(passphrase), nil }
}

func TestEachKindOfKeyOpensItsBackupAndNoOther(t *testing.T) {
	classic, hybrid := classicKey(), must(age.GenerateHybridIdentity())
	pairs := []keyPair{
		{classic.Recipient().String(), "# created today\n" + classic.String()},
		{hybrid.Recipient().String(), hybrid.String()},
		sshPair(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)), ""),
		sshPair(must(rsa.GenerateKey(rand.Reader, 2048)), ""),
	}
	onWindows := func(text string) string { return strings.ReplaceAll(text+"\n", "\n", "\r\n") }
	for i, pair := range pairs {
		data := save(t, backuptest.Manifest(), must(backup.ParseRecipients(onWindows("# ops\n\n "+pair.public)))...)
		if _, err := unpack(t, data); !errors.Is(err, backup.ErrNeedsKey) {
			t.Errorf("backup %d with no key: %v", i, err)
		}
		for j, other := range pairs {
			_, err := unpack(t, data, must(backup.ParseIdentities([]byte(onWindows(other.private)), nil))...)
			if i == j && err != nil || i != j && !errors.Is(err, backup.ErrWrongKey) {
				t.Errorf("backup %d with key %d: %v", i, j, err)
			}
		}
	}
	if backup.CheckRecipients([]age.Recipient{hybrid.Recipient(), classic.Recipient()}) == nil {
		t.Error("a classic key was accepted beside a post-quantum one")
	}
}

func TestReadingBackAddsNoRecipient(t *testing.T) {
	first, second := classicKey(), classicKey()
	data := save(t, backuptest.Manifest(), first.Recipient(), second.Recipient())
	header := must(age.ExtractHeader(bytes.NewReader(data)))
	if stanzas := bytes.Count(header, []byte("\n-> ")); stanzas != 2 {
		t.Errorf("the header has %d recipients, want 2", stanzas)
	}
	must(unpack(t, data, second))
}

func TestAWrongPassphraseIsNoDamage(t *testing.T) {
	pair := sshPair(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)), "right")
	data := save(t, backuptest.Manifest(), must(backup.ParseRecipients(pair.public))...)
	must(unpack(t, data, must(backup.ParseIdentities([]byte(pair.private), answer("right")))...))
	_, err := unpack(t, data, must(backup.ParseIdentities([]byte(pair.private), answer("wrong")))...)
	if errors.Is(err, backup.ErrDamaged) || !strings.Contains(fmt.Sprint(err), "password incorrect") {
		t.Errorf("got %v", err)
	}
}

func TestErrorsQuoteNoKey(t *testing.T) {
	private := classicKey().String()
	_, asRecipient := backup.ParseRecipients(private)
	_, mangled := backup.ParseRecipients("# ops\n" + private[10:])
	_, shortened := backup.ParseIdentities([]byte(private[:60]), nil)
	errs := map[string]error{"private key; give": asRecipient, "line 2": mangled, "no valid": shortened}
	for want, err := range errs {
		if text := fmt.Sprint(err); !strings.Contains(text, want) || strings.Contains(text, private[20:40]) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
