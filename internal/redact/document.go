package redact

import (
	"encoding/json"
	"slices"
	"strings"
)

// Study removes from a decoded JSON or YAML document the values that its structure shows to be secret, and learns
// them, since a log may repeat one with no name beside it. It changes the document in place.
func (r *Redactor) Study(document any) { r.study("", document) }

func (r *Redactor) study(key string, value any) any {
	switch value := value.(type) {
	case map[string]any:
		r.studyPair(key, value)
		// These repeat the whole object, as text.
		delete(value, "managedFields")
		delete(value, "kubectl.kubernetes.io/last-applied-configuration")
		for name, field := range value {
			value[name] = r.study(name, field)
		}
	case []any:
		for i := range value {
			value[i] = r.study(key, value[i])
		}
		r.studyArguments(value)
	case string:
		if isSecret(key, value) {
			return r.remove(value)
		}
	case float64, json.Number:
		if strings.Contains(strings.ToLower(key), "passw") {
			return markPrefix + "]"
		}
	}
	return value
}

// studyPair is for an entry of a list of names and values, such as a container's variables or kubeadm's extraArgs.
func (r *Redactor) studyPair(list string, pair map[string]any) {
	name, named := pair["name"].(string)
	value, isText := pair["value"].(string)
	anyMayBeSecret := slices.Contains([]string{"env", "extraEnvs", "httpHeaders"}, list)
	switch {
	case !named || pair["value"] == nil:
	case isText && isSecret(name, value):
		pair["value"] = r.remove(value)
	case !isText && isSecretName(name):
		pair["value"] = markPrefix + "]"
	case isText && anyMayBeSecret && !isPlainVariable(name):
		pair["value"] = r.removeUnknown(value)
	}
}

// studyArguments is for a command line, where a flag's value may be the next word.
func (r *Redactor) studyArguments(arguments []any) {
	flag := ""
	for i, argument := range arguments {
		word, _ := argument.(string)
		name, value, joined := strings.Cut(word, "=")
		isFlag := strings.HasPrefix(word, "-") && !strings.Contains(name, " ")
		switch {
		case isFlag && joined && isSecret(name, value):
			arguments[i] = name + "=" + r.remove(value)
		case !isFlag && isSecret(flag, word):
			arguments[i] = r.remove(word)
		}
		flag = ""
		if isFlag && !joined {
			flag = word
		}
	}
}

// Variable returns the value of an environment variable, or a mark if it may be secret.
func (r *Redactor) Variable(name, value string) string {
	pair := map[string]any{"name": name, "value": value}
	r.studyPair("env", pair)
	return pair["value"].(string)
}

func (r *Redactor) remove(secret string) string {
	r.Learn(secret)
	return r.mark(secret)
}

// removeUnknown removes a value that may be anything. It is searched for elsewhere only if it is unlike a word, a
// number, a path or an address, any of which the rest would be unreadable without.
func (r *Redactor) removeUnknown(value string) string {
	const minLength = 8
	if isHarmless(value) {
		return value
	}
	hasLetters := strings.ContainsFunc(value, func(c rune) bool { return c > '9' && c != ':' })
	isWords := strings.Trim(value, "abcdefghijklmnopqrstuvwxyz-._") == ""
	if len(value) >= minLength && hasLetters && !isWords && !isPath(value) && !strings.Contains(value, "://") {
		r.Learn(value)
	}
	return r.mark(value)
}

// Document returns a document with [Redactor.Text] applied to each string, so that it stays well formed.
func (r *Redactor) Document(document any) any {
	switch value := document.(type) {
	case map[string]any:
		for name, field := range value {
			value[name] = r.Document(field)
		}
	case []any:
		for i := range value {
			value[i] = r.Document(value[i])
		}
	case string:
		return r.Text(value)
	}
	return document
}
