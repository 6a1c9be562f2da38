package preflight

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/kubectlcp/kubectl-cp/internal/distro/hostsetup"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const encryptionFlag = "encryption-provider-config"

func describeKey(key cluster.EncryptionKey) string {
	switch key.Provider {
	case "identity":
		return "no key (identity)"
	case "kms":
		return "the KMS plugin " + key.Name
	}
	return "the " + key.Provider + " key " + key.Name
}

// parseEncryption takes an empty text for an apiserver that encrypts nothing. It returns nil for one that is not valid.
func parseEncryption(text []byte) *cluster.Encryption {
	if len(text) == 0 {
		return &cluster.Encryption{}
	}
	return hostsetup.ParseEncryption(text)
}

// encryptionChange is the text of one apiserver's encryption file, which is empty if it has none.
type encryptionChange struct {
	Node          string
	Before, After []byte
}

// checkEncryption refuses a change during which one apiserver could not read what another writes, or after which it
// could not read what is stored.
func (s storage) checkEncryption(ctx context.Context, changes []encryptionChange) error {
	var before, after []*cluster.Encryption
	resources := map[string][]cluster.EncryptionKey{}
	for _, change := range changes {
		next := parseEncryption(change.After)
		if next == nil {
			return plan.Refuse("Check the file.",
				"the encryption file for %s is not a valid EncryptionConfiguration", change.Node)
		}
		// No apiserver can have started with a file that is not valid, so its replacement is a repair.
		old := cmp.Or(parseEncryption(change.Before), next)
		before, after = append(before, old), append(after, next)
		maps.Copy(resources, old.Keys)
		maps.Copy(resources, next.Keys)
	}
	var dropped []droppedKey
	for _, resource := range slices.Sorted(maps.Keys(resources)) {
		for i := range changes {
			err := checkKeys(changes, before, after[i], i, resource)
			if err != nil {
				return err
			}
			for _, key := range before[i].KeysFor(resource) {
				isListed := func(d droppedKey) bool { return d.EncryptionKey == key && d.resource == resource }
				if !slices.Contains(after[i].KeysFor(resource), key) && !slices.ContainsFunc(dropped, isListed) {
					dropped = append(dropped, droppedKey{key, resource, after[i]})
				}
			}
		}
	}
	return s.checkUnused(ctx, dropped)
}

// checkKeys judges the new keys of the node at an index against the old ones of every node.
func checkKeys(
	changes []encryptionChange, before []*cluster.Encryption, after *cluster.Encryption, at int, resource string,
) error {
	if bytes.Equal(changes[at].Before, changes[at].After) {
		return nil
	}
	keys := after.KeysFor(resource)
	// Another node may already write with that key, and the change then only adds to those that can read it.
	isInUse := slices.ContainsFunc(before, func(e *cluster.Encryption) bool {
		return e.KeysFor(resource)[0] == keys[0]
	})
	for i, other := range changes {
		old := before[i].KeysFor(resource)
		switch {
		case !slices.Contains(keys, old[0]):
			return plan.Refuse("Keep that in the file, behind the first key, until everything has been written again.",
				"%s writes %s with %s, which the new encryption file lacks",
				other.Node, resource, describeKey(old[0]))
		case i != at && !isInUse && !slices.Contains(old, keys[0]):
			return plan.Refuse("Add that key behind the present one first. Then put it in front, in a second run.",
				"the new encryption file writes %s with %s, which %s cannot read yet",
				resource, describeKey(keys[0]), other.Node)
		}
	}
	return nil
}

func (c *flagChecker) checkEncryption(ctx context.Context) error {
	var changes []encryptionChange
	changed := false
	for _, h := range c.running(kube.APIServer) {
		file := h.apiServerFile(h.components[kube.APIServer].Values(encryptionFlag))
		change := encryptionChange{Node: h.Name, Before: h.files[file].Content, After: h.files[file].Content}
		if h.chosen {
			file = h.apiServerFile(c.valuesAfter(h, kube.APIServer, encryptionFlag))
			change.After = c.contentAfter(h, file)
		}
		if h.chosen && file != "" && change.After == nil && len(c.changeOf(kube.APIServer).Flags) > 0 {
			return plan.Refuse("Put it on every host: --file LOCAL:"+file,
				"%s lacks the encryption file %s", h.Name, file)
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
	flags := c.running(kube.APIServer)[0].components[kube.APIServer]
	return storageOf(c.Inspector, flags.Values).checkEncryption(ctx, changes)
}
