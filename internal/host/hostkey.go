package host

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"
)

// hostKeys checks keys against known_hosts files, which it reads afresh each
// time so that a key recorded a moment ago counts.
type hostKeys struct {
	acceptNew bool
	mu        sync.Mutex
}

// algorithms puts the types on file first. A host has several keys, and any
// other would look like a changed one.
func (k *hostKeys) algorithms(r *route) ([]string, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	check, err := readKnownHosts(r.knownHosts)
	if err != nil {
		return nil, err
	}
	keys, authority := keysOnFile(check, r.hostKeyName)

	var certificates, onFile, others []string
	for _, algorithm := range ssh.SupportedAlgorithms().HostKeys {
		keyType := algorithm
		if strings.HasPrefix(algorithm, "rsa-sha2-") {
			keyType = ssh.KeyAlgoRSA
		}
		switch {
		case strings.Contains(algorithm, "-cert-"):
			if authority {
				certificates = append(certificates, algorithm)
			}
		case slices.ContainsFunc(keys, func(known knownhosts.KnownKey) bool { return known.Key.Type() == keyType }):
			onFile = append(onFile, algorithm)
		case algorithm == ssh.KeyAlgoED25519:
			others = slices.Insert(others, 0, algorithm)
		default:
			others = append(others, algorithm)
		}
	}
	return slices.Concat(certificates, onFile, others), nil
}

func (k *hostKeys) verify(r *route, key ssh.PublicKey) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	check, err := readKnownHosts(r.knownHosts)
	if err != nil {
		return err
	}
	if err = check(r.hostKeyName, &net.TCPAddr{}, key); err == nil {
		return nil
	}
	name := knownhosts.Normalize(r.hostKeyName)
	offer := fmt.Sprintf("%s offers the %s key %s", name, key.Type(), ssh.FingerprintSHA256(key))
	if keyErr := new(knownhosts.KeyError); !errors.As(err, &keyErr) {
		return fmt.Errorf("%w: %s: %w", ErrHostKey, offer, err)
	}
	if keys, _ := keysOnFile(check, r.hostKeyName); len(keys) > 0 {
		return fmt.Errorf("%w: the key has changed: %s, but %s:%d has another; if the host was reinstalled, run: ssh-keygen -f %q -R %q",
			ErrHostKey, offer, keys[0].Filename, keys[0].Line, keys[0].Filename, name)
	}
	if !k.acceptNew {
		return fmt.Errorf("%w: %s, which is not in %s; check the fingerprint, then pass --accept-new-host-keys to record it",
			ErrHostKey, offer, r.knownHosts[0])
	}
	if err := appendLine(r.knownHosts[0], knownhosts.Line([]string{r.hostKeyName}, key)); err != nil {
		return fmt.Errorf("%w: %s, which cannot be recorded: %w", ErrHostKey, offer, err)
	}
	return nil
}

func readKnownHosts(files []string) (ssh.HostKeyCallback, error) {
	present := slices.DeleteFunc(slices.Clone(files), func(file string) bool {
		_, err := os.Stat(file)
		return errors.Is(err, fs.ErrNotExist)
	})
	check, err := knownhosts.New(present...)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrHostKey, err)
	}
	return check, nil
}

// keysOnFile returns a host's own keys, and whether a certificate authority
// covers it. The library lists entries only when it refuses a key.
func keysOnFile(check ssh.HostKeyCallback, name string) (keys []knownhosts.KnownKey, authority bool) {
	var refusal *knownhosts.KeyError
	if !errors.As(check(name, &net.TCPAddr{}, noKey{}), &refusal) {
		return nil, false
	}
	for _, known := range refusal.Want {
		if isAuthority(known) {
			authority = true
		} else {
			keys = append(keys, known)
		}
	}
	return keys, authority
}

func isAuthority(known knownhosts.KnownKey) bool {
	data, err := os.ReadFile(known.Filename)
	lines := bytes.Split(data, []byte("\n"))
	return err == nil && known.Line <= len(lines) &&
		bytes.HasPrefix(bytes.TrimSpace(lines[known.Line-1]), []byte("@cert-authority"))
}

// noKey matches no entry.
type noKey struct{}

func (noKey) Type() string                        { return "none" }
func (noKey) Marshal() []byte                     { return nil }
func (noKey) Verify([]byte, *ssh.Signature) error { return errors.ErrUnsupported }

func appendLine(file, line string) error {
	if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
		return err
	}
	if old, err := os.ReadFile(file); err == nil && len(old) > 0 && old[len(old)-1] != '\n' {
		line = "\n" + line
	}
	f, err := os.OpenFile(file, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = f.WriteString(line + "\n")
	return errors.Join(err, f.Close())
}
