package transport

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

// credentials are what the built-in client may offer in one login.
type credentials struct {
	password  string
	agentKeys []ssh.Signer
	signers   []ssh.Signer
	// unusable says why a key was left out, for when the login fails.
	unusable []string
}

// loadCredentials keeps the agent's socket open until ctx ends.
// Keys that were named come first, because sshd disconnects after six wrong ones.
func (c *Client) loadCredentials(ctx context.Context, r *route) *credentials {
	found := &credentials{password: r.endpoint.Password}
	if err := found.openAgent(ctx, c.agentSocket(r)); err != nil {
		found.unusable = append(found.unusable, fmt.Sprintf("the SSH agent did not respond: %v", err))
	}
	if r.endpoint.PrivateKey != "" {
		found.addKey("the inventory's private key", []byte(r.endpoint.PrivateKey), "")
	} else if r.endpoint.KeyFile != "" {
		found.addKeyFile(c.expandHome(r.endpoint.KeyFile), true)
	}
	for _, file := range c.files(r, "identityfile") {
		found.addKeyFile(file, false)
	}
	if r.setting("identitiesonly") != "yes" {
		for _, signer := range found.agentKeys {
			found.add(signer)
		}
	}
	return found
}

func (c *Client) agentSocket(r *route) string {
	if c.opts.AgentSocket != "" {
		return c.opts.AgentSocket
	}
	configured := r.settings["identityagent"]
	if len(configured) == 0 || configured[0] == "SSH_AUTH_SOCK" {
		return os.Getenv("SSH_AUTH_SOCK")
	}
	return c.expandHome(c.expandTokens(r, os.ExpandEnv(configured[0])))
}

func (c *credentials) openAgent(ctx context.Context, socket string) error {
	if socket == "" || socket == "none" {
		return nil
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	c.agentKeys, err = agent.NewClient(conn).Signers()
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
	encrypted, isEncrypted := errors.AsType[*ssh.PassphraseMissingError](err)
	if err != nil {
		// The agent may hold a key that is encrypted, on a token, or named by its public half.
		signer = findKey(c.agentKeys, readPublicKey(file, ".pub"), readPublicKey(file, ""))
		if signer == nil && isEncrypted {
			signer = findKey(c.agentKeys, encrypted.PublicKey)
		}
	}
	if signer == nil {
		// The parser's own message can quote the key.
		reason := " is not a private key in OpenSSH or PEM form"
		if isEncrypted {
			reason = " is encrypted and the SSH agent does not hold it: add it with ssh-add"
		}
		c.unusable = append(c.unusable, label+reason)
		return
	}
	if certificate, ok := readPublicKey(file, "-cert.pub").(*ssh.Certificate); ok {
		if certified, err := ssh.NewCertSigner(certificate, signer); err == nil {
			c.add(certified)
		}
	}
	c.add(signer)
}

func (c *credentials) add(signer ssh.Signer) {
	if findKey(c.signers, signer.PublicKey()) == nil {
		c.signers = append(c.signers, signer)
	}
}

// findKey returns the signer for any of the keys, or nil.
func findKey(signers []ssh.Signer, keys ...ssh.PublicKey) ssh.Signer {
	for _, signer := range signers {
		if slices.ContainsFunc(keys, func(key ssh.PublicKey) bool { return sameKey(signer.PublicKey(), key) }) {
			return signer
		}
	}
	return nil
}

func sameKey(a, b ssh.PublicKey) bool { return b != nil && bytes.Equal(a.Marshal(), b.Marshal()) }

// readPublicKey returns nil if there is none to read.
func readPublicKey(file, suffix string) ssh.PublicKey {
	if file == "" {
		return nil
	}
	data, _ := os.ReadFile(file + suffix)
	key, _, _, _, _ := ssh.ParseAuthorizedKey(data)
	return key
}

func (c *credentials) methods() []ssh.AuthMethod {
	if c.password == "" {
		return []ssh.AuthMethod{ssh.PublicKeys(c.signers...)}
	}
	// A full agent must not use up sshd's six attempts before the password is tried.
	const maxKeysBeforePassword = 4
	return []ssh.AuthMethod{
		ssh.PublicKeys(c.signers[:min(len(c.signers), maxKeysBeforePassword)]...),
		ssh.Password(c.password),
		ssh.KeyboardInteractive(c.answerOnce()),
	}
}

// answerOnce gives the password to the first hidden prompt. A further prompt wants a one-time code or a new password.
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
		return []string{c.password}, nil
	}
}

func (c *credentials) refusal(r *route, cause error) error {
	notes := c.unusable
	if len(c.signers) == 0 && c.password == "" {
		notes = append(notes, "there is no usable key or password: set one in the inventory, or run ssh-add")
	}
	return fmt.Errorf("%w: %s: %s", ErrAuth, r, strings.Join(append(notes, cause.Error()), "; "))
}
