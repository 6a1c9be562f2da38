package transport

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/skeema/knownhosts"
	"golang.org/x/crypto/ssh"
	xknownhosts "golang.org/x/crypto/ssh/knownhosts"
)

func unknownKeyError(offer string, r *route) error {
	const hint = "check the fingerprint, then pass --accept-new-host-keys to record it"
	return fmt.Errorf("%w: %s, which is not in %s; %s", ErrHostKey, offer, r.knownHosts[0], hint)
}

func changedKeyError(offer, file, line string) error {
	const hint = "if the host was reinstalled, delete that line"
	return fmt.Errorf("%w: the key has changed: %s, but %s:%s has another; %s", ErrHostKey, offer, file, line, hint)
}

// hostKeyName is what known_hosts calls the host.
func (r *route) hostKeyName() string {
	alias := r.setting("hostkeyalias")
	if alias != "" {
		return net.JoinHostPort(alias, "22")
	}
	return strings.ToLower(r.address())
}

// readKnownHosts reads the files anew for each use, so that a key that was recorded a moment ago counts.
func (c *Client) readKnownHosts(r *route) (*knownhosts.HostKeyDB, error) {
	var files []string
	for _, file := range slices.Concat(r.knownHosts, c.files(r, "globalknownhostsfile")) {
		if _, err := os.Stat(file); !errors.Is(err, fs.ErrNotExist) {
			files = append(files, file)
		}
	}
	c.knownHostsMu.Lock()
	defer c.knownHostsMu.Unlock()
	known, err := knownhosts.NewDB(files...)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrHostKey, err)
	}
	return known, nil
}

func (c *Client) hasKnownKey(r *route) bool {
	known, err := c.readKnownHosts(r)
	return err == nil && len(known.HostKeys(r.hostKeyName())) > 0
}

// hostKeyAlgorithms puts the types that are on file first.
// A host has several keys, and any other would look like a changed one.
func (c *Client) hostKeyAlgorithms(r *route) ([]string, error) {
	known, err := c.readKnownHosts(r)
	if err != nil {
		return nil, err
	}
	supported := ssh.SupportedAlgorithms().HostKeys
	var algorithms []string
	for _, algorithm := range known.HostKeyAlgorithms(r.hostKeyName()) {
		if slices.Contains(supported, algorithm) {
			algorithms = append(algorithms, algorithm)
		}
	}
	// An authority's type says nothing about the type of the keys that it signs.
	hasAuthority := slices.ContainsFunc(known.HostKeys(r.hostKeyName()), func(key knownhosts.PublicKey) bool {
		return key.Cert
	})
	if !hasAuthority {
		algorithms = append(algorithms, ssh.KeyAlgoED25519)
	}
	for _, algorithm := range supported {
		if hasAuthority || !strings.Contains(algorithm, "-cert-") {
			algorithms = append(algorithms, algorithm)
		}
	}
	return algorithms, nil
}

func (c *Client) verifyHostKey(r *route, key ssh.PublicKey) error {
	known, err := c.readKnownHosts(r)
	if err != nil {
		return err
	}
	name := r.hostKeyName()
	err = known.HostKeyCallback()(name, &net.TCPAddr{}, key)
	if err == nil {
		return nil
	}
	offer := fmt.Sprintf("%s offers the key %s %s", r, key.Type(), ssh.FingerprintSHA256(key))
	mismatch, ok := errors.AsType[*xknownhosts.KeyError](err)
	if !ok {
		return fmt.Errorf("%w: %s: %w", ErrHostKey, offer, err)
	}
	for _, onFile := range mismatch.Want {
		isPlainKey := func(k knownhosts.PublicKey) bool { return !k.Cert && sameKey(k, onFile.Key) }
		if slices.ContainsFunc(known.HostKeys(name), isPlainKey) {
			return changedKeyError(offer, onFile.Filename, strconv.Itoa(onFile.Line))
		}
	}
	if !c.opts.AcceptNewHostKeys {
		return unknownKeyError(offer, r)
	}
	if err := c.appendKnownHosts(r, knownhosts.Line([]string{name}, key)+"\n"); err != nil {
		return fmt.Errorf("%w: %s, which cannot be recorded: %w", ErrHostKey, offer, err)
	}
	return nil
}

func (c *Client) appendKnownHosts(r *route, line string) error {
	file := r.knownHosts[0]
	c.knownHostsMu.Lock()
	defer c.knownHostsMu.Unlock()
	if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
		return err
	}
	old, _ := os.ReadFile(file)
	if len(old) > 0 && old[len(old)-1] != '\n' {
		line = "\n" + line
	}
	f, err := os.OpenFile(file, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = f.WriteString(line)
	return errors.Join(err, f.Close())
}
