package host

import (
	"fmt"
	"io"
)

// Secret holds a password or a private key, which only Reveal gives back.
type Secret struct {
	// fmt skips the methods of an unexported field and prints its insides.
	// Behind a pointer, those are only an address.
	value *string
}

// NewSecret wraps value. The empty string gives the zero Secret.
func NewSecret(value string) Secret {
	if value == "" {
		return Secret{}
	}
	return Secret{&value}
}

// Reveal returns the value.
func (s Secret) Reveal() string {
	if s.value == nil {
		return ""
	}
	return *s.value
}

// IsZero reports whether there is no value.
func (s Secret) IsZero() bool { return s.value == nil }

// Equal compares values, which == does not.
func (s Secret) Equal(other Secret) bool { return s.Reveal() == other.Reveal() }

// String tells only whether there is a value.
func (s Secret) String() string {
	if s.IsZero() {
		return ""
	}
	return "[redacted]"
}

// Format hides the value from every verb.
func (s Secret) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, s.String()) }

// MarshalText hides the value from JSON and YAML.
func (s Secret) MarshalText() ([]byte, error) { return []byte(s.String()), nil }
