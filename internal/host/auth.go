package host

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"
)

// credentials are what one login may offer.
type credentials struct {
	password Secret
	agent    []ssh.Signer
	signers  []ssh.Signer
	// unusable says why a key was left out, for when the login fails.
	unusable []string
}

// loadCredentials keeps the agent's socket open until ctx ends. Keys that were
// named come first, since sshd hangs up after six wrong ones.
func loadCredentials(ctx context.Context, r *route) *credentials {
	c := &credentials{password: r.password}
	if r.agentSocket != "" {
		if err := c.openAgent(ctx, r.agentSocket); err != nil {
			c.unusable = append(c.unusable, fmt.Sprintf("the SSH agent did not answer: %v", err))
		}
	}
	switch {
	case !r.key.IsZero():
		c.addKey("the inventory's private key", []byte(r.key.Reveal()), "")
	case r.keyFile != "":
		c.addKeyFile(r.keyFile, true)
	}
	for _, file := range r.identityFiles {
		c.addKeyFile(file, false)
	}
	if !r.identitiesOnly {
		for _, signer := range c.agent {
			c.add(signer)
		}
	}
	return c
}

func (c *credentials) openAgent(ctx context.Context, socket string) error {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	c.agent, err = agent.NewClient(conn).Signers()
	return err
}

func (c *credentials) addKeyFile(file string, required bool) {
	data, err := os.ReadFile(file)
	if err == nil {
		c.addKey("the key "+file, data, file)
	} else if required || !errors.Is(err, fs.ErrNotExist) {
		c.unusable = append(c.unusable, fmt.Sprintf("cannot read a key: %v", err))
	}
}

func (c *credentials) addKey(label string, data []byte, file string) {
	signer, err := ssh.ParsePrivateKey(data)
	if err != nil {
		// The agent may hold a key that is encrypted, on a token, or named by
		// its public half.
		var encrypted *ssh.PassphraseMissingError
		public := readPublicKey(file, ".pub")
		if errors.As(err, &encrypted) && encrypted.PublicKey != nil {
			public = encrypted.PublicKey
		} else if public == nil {
			public = readPublicKey(file, "")
		}
		switch i := indexOfKey(c.agent, public); {
		case i >= 0:
			signer = c.agent[i]
		case encrypted != nil:
			c.unusable = append(c.unusable, label+" is encrypted and the SSH agent does not hold it: add it with ssh-add")
			return
		default:
			// The parser's own message can quote the input.
			c.unusable = append(c.unusable, label+" is not a private key in OpenSSH or PEM form")
			return
		}
	}
	if certificate, ok := readPublicKey(file, "-cert.pub").(*ssh.Certificate); ok {
		if certified, err := ssh.NewCertSigner(certificate, signer); err == nil {
			c.add(certified)
		}
	}
	c.add(signer)
}

func (c *credentials) add(signer ssh.Signer) {
	if indexOfKey(c.signers, signer.PublicKey()) < 0 {
		c.signers = append(c.signers, signer)
	}
}

func indexOfKey(signers []ssh.Signer, key ssh.PublicKey) int {
	return slices.IndexFunc(signers, func(s ssh.Signer) bool {
		return key != nil && bytes.Equal(s.PublicKey().Marshal(), key.Marshal())
	})
}

// readPublicKey returns nil when there is none to read.
func readPublicKey(file, suffix string) ssh.PublicKey {
	if file == "" {
		return nil
	}
	data, err := os.ReadFile(file + suffix)
	if err != nil {
		return nil
	}
	key, _, _, _, err := ssh.ParseAuthorizedKey(data)
	if err != nil {
		return nil
	}
	return key
}

func (c *credentials) methods() []ssh.AuthMethod {
	if c.password.IsZero() {
		return []ssh.AuthMethod{ssh.PublicKeys(c.signers...)}
	}
	// A full agent must not use up sshd's six tries before the password's turn.
	const maxKeysBeforePassword = 4
	return []ssh.AuthMethod{
		ssh.PublicKeys(c.signers[:min(len(c.signers), maxKeysBeforePassword)]...),
		ssh.Password(c.password.Reveal()),
		ssh.KeyboardInteractive(c.answerOnce()),
	}
}

// answerOnce gives the password to the first hidden prompt. A further prompt
// wants a one-time code or a new password.
func (c *credentials) answerOnce() ssh.KeyboardInteractiveChallenge {
	answered := false
	return func(_, _ string, questions []string, echoed []bool) ([]string, error) {
		if len(questions) == 0 {
			return nil, nil
		}
		if answered || len(questions) > 1 || echoed[0] {
			return nil, errors.New("the host asks for more than a password")
		}
		answered = true
		return []string{c.password.Reveal()}, nil
	}
}

func (c *credentials) refusal(r *route, cause error) error {
	notes := c.unusable
	if len(c.signers) == 0 && c.password.IsZero() {
		notes = append(notes, "there is no usable key or password: set one in the inventory, or run ssh-add")
	}
	return fmt.Errorf("%w as %s: %s", ErrAuth, r, strings.Join(append(notes, cause.Error()), "; "))
}
