// Package redact takes secrets out of text and documents that are to leave the operator's hands.
//
// It knows a secret in three ways: because it was told the value, by the name that stands before it, or by its
// shape. Where it is in doubt, it redacts.
package redact

import (
	"cmp"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
)

const (
	// markPrefix begins whatever stands in for a secret.
	markPrefix = "[redacted"
	// A value shorter than minSecret is part of too many words to be searched for. Its name still gives it away.
	minSecret = 4
)

// Redactor is safe for concurrent use.
type Redactor struct {
	// key is never shown, so that a mark cannot be used to test guesses at a password.
	key   string
	rules []rule

	mu      sync.Mutex
	known   map[string]bool
	literal *strings.Replacer
}

// New returns a Redactor that knows no value yet.
func New() *Redactor { return &Redactor{key: rand.Text(), rules: newRules(), known: map[string]bool{}} }

// Learn makes the Redactor remove these values wherever they appear, also in the usual encodings.
func (r *Redactor) Learn(secrets ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, secret := range secrets {
		secret = strings.TrimSpace(secret)
		if len(secret) < minSecret || strings.Contains(secret, markPrefix) || r.known[secret] {
			continue
		}
		quoted := strconv.Quote(secret)
		for _, form := range []string{
			secret, quoted[1 : len(quoted)-1], url.QueryEscape(secret), url.PathEscape(secret),
			base64.RawStdEncoding.EncodeToString([]byte(secret)),
		} {
			r.known[form] = true
		}
		r.literal = nil
	}
}

// LearnEnvironment learns the values of the variables, given as NAME=VALUE, whose names say that they are secret.
func (r *Redactor) LearnEnvironment(variables []string) {
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		if isSecret(name, value) {
			r.Learn(value)
		}
	}
}

// mark stands in for a value. Equal values get equal marks, so that a container's ID, which looks like a key, can
// still be followed from one log to another.
func (r *Redactor) mark(value string) string {
	sum := hmac.New(sha256.New, []byte(r.key))
	sum.Write([]byte(value))
	return markPrefix + "-" + hex.EncodeToString(sum.Sum(nil)[:3]) + "]"
}

func (r *Redactor) replacer() *strings.Replacer {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.literal == nil {
		var secrets, pairs []string
		for secret := range r.known {
			secrets = append(secrets, secret)
		}
		// The longest goes first, since one secret may begin with another.
		slices.SortFunc(secrets, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
		for _, secret := range secrets {
			pairs = append(pairs, secret, r.mark(secret))
		}
		r.literal = strings.NewReplacer(pairs...)
	}
	return r.literal
}

// Text returns text without its secrets.
func (r *Redactor) Text(text string) string {
	text = r.replacer().Replace(r.withoutPrivateKeys(text))
	var out strings.Builder
	out.Grow(len(text))
	for line := range strings.Lines(text) {
		out.WriteString(r.withoutRandomWords(r.applyRules(line)))
	}
	return out.String()
}

// withoutPrivateKeys removes PEM blocks whole, with whatever a log has put between their lines.
func (r *Redactor) withoutPrivateKeys(text string) string {
	const (
		label = "PRIVATE KEY-----"
		// longestKey allows for an RSA key of 8,192 bits with a log's prefix on each line.
		longestKey = 32 << 10
	)
	var out strings.Builder
	// The end of a log may begin within a key, whose last line can be too short to look random.
	head, _, found := strings.Cut(text[:min(len(text), longestKey)], label)
	if end := strings.LastIndex(head, "-----END "); found && end > 0 {
		out.WriteString(r.mark(head[:end]))
		text = text[end:]
	}
	for {
		before, after, found := strings.Cut(text, label)
		out.WriteString(before)
		if !found {
			return out.String()
		}
		out.WriteString(label)
		text = after
		opens := strings.Contains(before[max(len(before)-len("-----BEGIN ENCRYPTED "), 0):], "BEGIN ")
		end := strings.Index(after[:min(len(after), longestKey)], "-----END ")
		if opens && end >= 0 {
			out.WriteString(r.mark(after[:end]))
			text = after[end:]
		}
	}
}
