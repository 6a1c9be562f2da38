package cluster

import "strings"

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
