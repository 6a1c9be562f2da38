package preflight

import (
	"bytes"
	"errors"
	"maps"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/prose"
)

const encryptionFlag = "encryption-provider-config"

// encryptionKey is a key of a provider. Its secret is only ever compared.
type encryptionKey struct{ provider, name, secret string }

func (k encryptionKey) String() string {
	switch k.provider {
	case "identity":
		return "no key (identity)"
	case "kms":
		return "the KMS plugin " + k.name
	}
	return "the " + k.provider + " key " + k.name
}

// encryption holds the keys of each resource or wildcard. An apiserver writes with the first, and reads with any.
type encryption map[string][]encryptionKey

// parseEncryption reads an EncryptionConfiguration. An empty text stands for an apiserver that has none.
func parseEncryption(text []byte) (encryption, error) {
	var config struct {
		Resources []struct {
			Resources []string `json:"resources"`
			Providers []map[string]struct {
				Name string                          `json:"name"`
				Keys []struct{ Name, Secret string } `json:"keys"`
			} `json:"providers"`
		} `json:"resources"`
	}
	if yaml.Unmarshal(text, &config) != nil || len(text) > 0 && len(config.Resources) == 0 {
		return nil, errors.New("it is not a valid EncryptionConfiguration") // The parser's message could quote a key.
	}
	parsed := encryption{}
	for _, entry := range config.Resources {
		var keys []encryptionKey
		for _, provider := range entry.Providers {
			for kind, settings := range provider {
				if len(settings.Keys) == 0 {
					keys = append(keys, encryptionKey{provider: kind, name: settings.Name})
				}
				for _, key := range settings.Keys {
					keys = append(keys, encryptionKey{kind, key.Name, strings.TrimSpace(key.Secret)})
				}
			}
		}
		for _, resource := range entry.Resources {
			parsed[resource] = append(parsed[resource], keys...)
		}
	}
	return parsed, nil
}

func (e encryption) keysFor(resource string) []encryptionKey {
	_, group, _ := strings.Cut(resource, ".")
	for _, entry := range []string{resource, "*." + group, "*.*"} {
		if len(e[entry]) > 0 {
			return e[entry]
		}
	}
	return []encryptionKey{{provider: "identity"}}
}

// EncryptionChange is the text of one apiserver's encryption file, which is empty if it has none.
type EncryptionChange struct {
	Node          string
	Before, After []byte
}

// CheckEncryption refuses a change during which one apiserver could not read what another writes, or after which it
// could not read what it has written. It returns the notes for the plan.
func CheckEncryption(changes []EncryptionChange) ([]string, error) {
	before, after := make([]encryption, len(changes)), make([]encryption, len(changes))
	resources := map[string]bool{}
	for i, change := range changes {
		var beforeErr, afterErr error
		before[i], beforeErr = parseEncryption(change.Before)
		after[i], afterErr = parseEncryption(change.After)
		if afterErr != nil {
			return nil, plan.Refuse("Check the file.", "the encryption file for %s: %v", change.Node, afterErr)
		}
		if beforeErr != nil { // Its apiserver cannot have started with that, so the change is a repair.
			before[i] = after[i]
		}
		for _, resource := range slices.Concat(slices.Collect(maps.Keys(before[i])), slices.Collect(maps.Keys(after[i]))) {
			resources[resource] = true
		}
	}
	var dropped []string
	for _, resource := range slices.Sorted(maps.Keys(resources)) {
		for i := range changes {
			err := checkKeys(changes, before, after[i], i, resource)
			if err != nil {
				return nil, err
			}
			for _, key := range before[i].keysFor(resource) {
				if !slices.Contains(after[i].keysFor(resource), key) {
					dropped = append(dropped, resource+" that were written with "+key.String())
				}
			}
		}
	}
	if len(dropped) == 0 {
		return nil, nil
	}
	slices.Sort(dropped)
	return []string{"Afterwards nothing can read " + prose.ShortList(slices.Compact(dropped)) +
		". Write them all again first: kubectl get RESOURCE -A -o json | kubectl replace -f -"}, nil
}

// checkKeys judges the new keys of the node at an index against the old ones of every node.
func checkKeys(changes []EncryptionChange, before []encryption, after encryption, at int, resource string) error {
	if bytes.Equal(changes[at].Before, changes[at].After) {
		return nil
	}
	keys := after.keysFor(resource)
	for i, other := range changes {
		old := before[i].keysFor(resource)
		// Another node may already write with that key, and the change then only adds to those that can read it.
		isInUse := slices.ContainsFunc(before, func(e encryption) bool { return e.keysFor(resource)[0] == keys[0] })
		switch {
		case !slices.Contains(keys, old[0]):
			return plan.Refuse("Keep that in the file, behind the first key, until everything has been written again.",
				"%s writes %s with %s, which the new encryption file lacks", other.Node, resource, old[0])
		case i != at && !isInUse && !slices.Contains(old, keys[0]):
			return plan.Refuse("Add that key behind the present one first. Then put it in front, in a second run.",
				"the new encryption file writes %s with %s, which %s cannot read yet", resource, keys[0], other.Node)
		}
	}
	return nil
}

func (c *flagChecker) checkEncryption() error {
	var changes []EncryptionChange
	changed := false
	for _, h := range c.running(kube.APIServer) {
		file := h.apiServerFile(h.components[kube.APIServer].Values(encryptionFlag))
		change := EncryptionChange{Node: h.Name, Before: h.files[file].Content, After: h.files[file].Content}
		if h.chosen {
			file = h.apiServerFile(c.valuesAfter(h, kube.APIServer, encryptionFlag))
			change.After = c.contentAfter(h, file)
		}
		if h.chosen && file != "" && change.After == nil && len(c.changeOf(kube.APIServer).Flags) > 0 {
			return plan.Refuse("Put it on every host: --file LOCAL:"+file, "%s lacks the encryption file %s", h.Name, file)
		}
		changed = changed || !bytes.Equal(change.Before, change.After)
		changes = append(changes, change)
	}
	if !changed {
		return nil
	}
	if len(changes) < len(c.Snapshot.Nodes) {
		return plan.Refuse("Bring it back, or remove it, first.",
			"an apiserver's host cannot be read, so nothing shows that it can read what the others would write")
	}
	notes, err := CheckEncryption(changes)
	c.notes = append(c.notes, notes...)
	return err
}
