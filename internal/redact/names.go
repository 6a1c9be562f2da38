package redact

import (
	"path"
	"slices"
	"strings"
	"unicode"
)

// words splits a flag, a variable or a field into its words, in lower case.
func words(name string) []string {
	var spaced strings.Builder
	previous := ' '
	for _, c := range name {
		if unicode.IsUpper(c) && unicode.IsLower(previous) {
			spaced.WriteByte(' ')
		}
		spaced.WriteRune(unicode.ToLower(c))
		previous = c
	}
	return strings.FieldsFunc(spaced.String(), func(c rune) bool { return !unicode.IsLetter(c) })
}

// isSecret reports whether a name says that its value is a secret. A path or a switch is none, whatever its name.
func isSecret(name, value string) bool {
	if isHarmless(value) {
		return false
	}
	return isSecretName(name) && (!isPath(value) || strings.Contains(strings.ToLower(name), "passw"))
}

func isHarmless(value string) bool {
	harmless := []string{"", "true", "false", "null", "none", "nil", "<nil>"}
	isMark := strings.HasPrefix(value, markPrefix) && strings.Index(value, "]") == len(value)-1
	return isMark || slices.Contains(harmless, strings.ToLower(value))
}

func isSecretName(name string) bool {
	all := words(name)
	if len(all) > 1 && slices.Contains([]string{"data", "value", "base", "b", "hash"}, all[len(all)-1]) {
		all = all[:len(all)-1]
	}
	if len(all) == 0 {
		return false
	}
	last := all[len(all)-1]
	switch last {
	case "file", "path", "dir", "name", "ref", "namespace":
		return false
	case "key":
		// By itself it is what Kubernetes and etcd call the name of an object.
		plain := []string{"topology", "label", "taint", "range", "object", "queue", "public", "start", "end"}
		if len(all) == 1 {
			return strings.HasPrefix(name, "--")
		}
		return !slices.Contains(plain, all[len(all)-2])
	case "pass", "pwd", "pw", "auth", "authorization", "cookie", "dsn", "psk", "creds", "credential", "credentials":
		return name != "PWD"
	}
	endings := []string{"token", "secret", "apikey", "accesskey", "secretkey", "privatekey", "authkey"}
	return slices.ContainsFunc(endings, func(ending string) bool { return strings.HasSuffix(last, ending) }) ||
		slices.ContainsFunc(all, func(word string) bool {
			return strings.Contains(word, "passw") || strings.Contains(word, "passphrase")
		})
}

// isPath asks for two slashes and no sign of base64, which can begin with a slash too.
func isPath(value string) bool {
	return path.IsAbs(value) && strings.Count(value, "/") > 1 && !strings.ContainsAny(value, "+= ")
}

// isPlainVariable lists the variables whose values are kept. A program can take a secret from a variable of any
// name, so the value of every other one goes.
func isPlainVariable(name string) bool {
	name = strings.ToUpper(name)
	plain := []string{
		"GOGC", "GOMAXPROCS", "GOMEMLIMIT", "GODEBUG", "GOTRACEBACK", "TZ", "PATH", "HOME", "LANG", "HOST",
		"HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "SSL_CERT_DIR", "SSL_CERT_FILE", "KUBECONFIG",
		"ADDRESS", "PORT", "CP_ENABLE", "CP_NAMESPACE", "SVC_ENABLE", "LB_ENABLE", "LB_PORT", // These are kube-vip's.
	}
	prefixes := []string{"ETCD_", "VIP_", "KUBE_", "KUBELET_"}
	return slices.Contains(plain, name) ||
		slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}
