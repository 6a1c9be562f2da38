package backup

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"filippo.io/age"
	"filippo.io/age/agessh"
	"filippo.io/age/armor"
	"golang.org/x/crypto/ssh"
)

// errKey means that a key could not be used, which says nothing about the backup.
var errKey = errors.New("the key cannot be used")

// IsKey reports whether text is a key itself, public or private, and not the name of a file.
func IsKey(text string) bool {
	text = strings.TrimSpace(text)
	isAge := strings.HasPrefix(text, "age1") && !strings.ContainsAny(text, `./\`)
	return isAge || strings.Contains(text, " AAAA") || isPrivateKey(text)
}

func isPrivateKey(text string) bool {
	return strings.Contains(strings.ToUpper(text), "AGE-SECRET-KEY-") || strings.Contains(text, "PRIVATE KEY-----")
}

// keyLines returns the lines of a file of keys, with comments blanked so that the others keep their numbers.
func keyLines(text string) []string {
	var lines []string
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if strings.HasPrefix(line, "#") {
			line = ""
		}
		lines = append(lines, line)
	}
	return lines
}

// ParseRecipients reads age and SSH public keys, one on each line. Its errors never quote the text.
func ParseRecipients(text string) ([]age.Recipient, error) {
	if isPrivateKey(text) {
		return nil, errors.New("that is a private key; give the public one, which `age-keygen -y` or " +
			"`ssh-keygen -y` prints")
	}
	var recipients []age.Recipient
	for i, line := range keyLines(text) {
		if line == "" {
			continue
		}
		recipient, err := parseRecipient(line)
		if err != nil {
			return nil, fmt.Errorf("line %d is not a valid age1..., ssh-ed25519 or ssh-rsa public key", i+1)
		}
		recipients = append(recipients, recipient)
	}
	if len(recipients) == 0 {
		return nil, errors.New("it holds no public key")
	}
	return recipients, nil
}

//nolint:staticcheck // age deprecates the keys that are not post-quantum, and those are what operators have.
func parseRecipient(line string) (age.Recipient, error) {
	if !strings.HasPrefix(line, "age1") {
		return agessh.ParseRecipient(line)
	}
	recipients, err := age.ParseRecipients(strings.NewReader(line))
	if err != nil {
		return nil, err
	}
	return recipients[0], nil
}

// CheckRecipients fails if age would not encrypt to these keys together, as when only some are post-quantum.
func CheckRecipients(recipients []age.Recipient) error {
	_, _, err := encrypt(io.Discard, recipients)
	return err
}

// ParseIdentities reads a file of age private keys, or an SSH private key. passphrase is called if the SSH key is
// protected by one, and turns out to be needed.
func ParseIdentities(data []byte, passphrase func() ([]byte, error)) ([]age.Identity, error) {
	if !bytes.Contains(data, []byte("PRIVATE KEY-----")) {
		identities, err := age.ParseIdentities(strings.NewReader(strings.Join(keyLines(string(data)), "\n")))
		if err != nil { // Its message could quote a part of a key.
			return nil, errors.New("it holds no valid age or SSH private key")
		}
		return identities, nil
	}
	identity, err := agessh.ParseIdentity(data)
	if protected, ok := errors.AsType[*ssh.PassphraseMissingError](err); ok {
		identity, err = unlockLater(protected.PublicKey, data, passphrase)
	}
	if err != nil {
		return nil, err
	}
	return []age.Identity{identity}, nil
}

func unlockLater(public ssh.PublicKey, data []byte, passphrase func() ([]byte, error)) (age.Identity, error) {
	if public == nil {
		return nil, errors.New("it has a passphrase and an old format; convert it with `ssh-keygen -p`")
	}
	identity, err := agessh.NewEncryptedSSHIdentity(public, data, passphrase)
	return protectedIdentity{identity}, err
}

// protectedIdentity keeps a wrong passphrase from being taken for a damaged backup.
type protectedIdentity struct{ age.Identity }

func (p protectedIdentity) Unwrap(stanzas []*age.Stanza) ([]byte, error) {
	fileKey, err := p.Identity.Unwrap(stanzas)
	if err != nil && !errors.Is(err, age.ErrIncorrectIdentity) {
		err = fmt.Errorf("%w: %w", errKey, err)
	}
	return fileKey, err
}

// fileKeyKeeper remembers the random key with which age encrypts one file. That lets a job which has only public keys
// read its own backup back, without adding a recipient that could open it later.
type fileKeyKeeper struct {
	age.Recipient
	fileKey []byte
}

func (k *fileKeyKeeper) WrapWithLabels(fileKey []byte) ([]*age.Stanza, []string, error) {
	k.fileKey = slices.Clone(fileKey)
	if labelled, ok := k.Recipient.(age.RecipientWithLabels); ok {
		return labelled.WrapWithLabels(fileKey)
	}
	stanzas, err := k.Wrap(fileKey)
	return stanzas, nil, err
}

type plainWriter struct{ io.Writer }

func (plainWriter) Close() error { return nil }

// encrypt leaves the stream as it is if there are no recipients.
func encrypt(w io.Writer, recipients []age.Recipient) (io.WriteCloser, []age.Identity, error) {
	if len(recipients) == 0 {
		return plainWriter{w}, nil, nil
	}
	keeper := &fileKeyKeeper{Recipient: recipients[0]}
	encrypted, err := age.Encrypt(w, append([]age.Recipient{keeper}, recipients[1:]...)...)
	return encrypted, []age.Identity{age.NewInjectedFileKeyIdentity(keeper.fileKey)}, err
}

// decrypt leaves the stream as it is if it is not age's.
func decrypt(stream *bufio.Reader, identities []age.Identity) (*bufio.Reader, error) {
	var encrypted io.Reader = stream
	switch {
	case begins(stream, armor.Header):
		encrypted = armor.NewReader(stream)
	case !begins(stream, "age-encryption.org/"):
		return stream, nil
	}
	if len(identities) == 0 {
		return nil, ErrNeedsKey
	}
	plain, err := age.Decrypt(encrypted, identities...)
	if errors.As(err, new(*age.NoIdentityMatchError)) {
		return nil, ErrWrongKey
	}
	if err != nil {
		return nil, err
	}
	return bufio.NewReaderSize(plain, bufferSize), nil
}
