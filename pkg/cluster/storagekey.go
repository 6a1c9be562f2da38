package cluster

import (
	"bytes"
	"strings"
)

// ObjectAt names the object that an apiserver stores under a key of etcd. That is /PREFIX/RESOURCE/NAME, or
// /PREFIX/GROUP/RESOURCE/NAME for a resource that is not built in. The name includes any namespace.
// Both results are empty for a key of another form.
func ObjectAt(key string) (resource, name string) {
	parts := strings.Split(key, "/")
	if len(parts) < 4 || parts[0] != "" {
		return "", ""
	}
	resource, rest := parts[2], parts[3:]
	switch {
	case resource == "minions":
		resource = "nodes"
	case resource == "services" && rest[0] == "endpoints":
		resource, rest = "endpoints", rest[1:]
	case resource == "services":
		rest = rest[1:]
	case strings.Contains(resource, "."):
		resource, rest = rest[0]+"."+resource, rest[1:]
	}
	return resource, strings.Join(rest, "/")
}

// Envelope is a value as an apiserver stores it. An encrypted one is k8s:enc:PROVIDER:VERSION:NAME:DATA.
type Envelope struct {
	// Provider is identity for plain text.
	Provider string
	// Sealed is NAME:DATA, and empty for plain text. Either part may hold a colon.
	Sealed []byte
}

// ParseEnvelope reads the start of a value in etcd.
func ParseEnvelope(value []byte) Envelope {
	rest, isEncrypted := bytes.CutPrefix(value, []byte("k8s:enc:"))
	parts := bytes.SplitN(rest, []byte(":"), 3)
	if !isEncrypted || len(parts) < 3 {
		return Envelope{Provider: "identity"}
	}
	return Envelope{Provider: string(parts[0]), Sealed: parts[2]}
}

// Names reports whether the value says that this key wrote it.
func (e Envelope) Names(key EncryptionKey) bool {
	return e.Provider == key.Provider && (e.Sealed == nil || bytes.HasPrefix(e.Sealed, []byte(key.Name+":")))
}
