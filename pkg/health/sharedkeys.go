package health

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// keyHolder is an apiserver that writes with one key, and reads with several. A rotation in its right order adds a
// key for reading everywhere before anyone writes with it, so that every holder can always read every other.
type keyHolder[K comparable] struct {
	host, file string
	writes     K
	reads      []K
	pending    bool
}

// keyConflict is the holders that cannot read what others write.
type keyConflict[K comparable] struct {
	// readers holds, for each writer, those that cannot read it.
	readers grouped
	// blamed are the holders with the most conflicts.
	blamed []string
	file   string
	// inEffect is true if the processes on both sides of some conflict have read their files.
	inEffect bool
	writes   map[string]K
}

func conflictAmong[K comparable](holders []keyHolder[K]) *keyConflict[K] {
	conflict := &keyConflict[K]{writes: map[string]K{}}
	counts, most := map[string]int{}, 0
	for _, writer := range holders {
		for _, reader := range holders {
			if slices.Contains(reader.reads, writer.writes) {
				continue
			}
			conflict.readers.add(writer.host, reader.host)
			conflict.writes[writer.host] = writer.writes
			conflict.inEffect = conflict.inEffect || !writer.pending && !reader.pending
			counts[writer.host]++
			counts[reader.host]++
			most = max(most, counts[writer.host], counts[reader.host])
		}
	}
	if most == 0 {
		return nil
	}
	for _, holder := range holders {
		if counts[holder.host] == most {
			conflict.blamed = append(conflict.blamed, holder.host)
		}
		if holder.file != "" && (conflict.file == "" || counts[holder.host] == most) {
			conflict.file = holder.file
		}
	}
	return conflict
}

// finding has no message yet.
func (k *keyConflict[K]) finding(check, effect string) Finding {
	finding := blame(check, k.blamed)
	finding.Effect = "Once the apiservers have read the files as they are now: " + effect
	if k.inEffect {
		finding.Severity, finding.Effect = SeverityError, effect
		finding.Blocks = []Change{AddingNode, RemovingNode}
	}
	return finding
}

// describe has one clause for the writers that the same readers cannot read in the same way.
func (k *keyConflict[K]) describe(clause func(readers string, key K) string) string {
	var clauses grouped
	for _, writer := range k.readers.keys {
		clauses.add(clause(list(k.readers.names[writer]), k.writes[writer]), writer)
	}
	var parts []string
	for _, text := range clauses.keys {
		parts = append(parts, strings.Replace(text, writersHere, list(clauses.names[text]), 1))
	}
	return strings.Join(parts, "; ")
}

// writersHere stands in a clause for the writers, which are known only once the clauses are grouped.
const writersHere = "\x00"

func (c *setupChecker) checkTokenKeys() {
	var holders []keyHolder[string]
	var accepted []string
	for _, host := range c.hosts {
		keys := host.TokenKeys
		if keys != nil && keys.Signs != "" && len(keys.Accepts) > 0 {
			holders = append(holders, keyHolder[string]{host.Name, keys.File, keys.Signs, keys.Accepts, keys.Pending})
			accepted = append(accepted, keys.Accepts...)
		}
	}
	conflict := conflictAmong(holders)
	if conflict == nil {
		c.checkSecretSigners(accepted)
		return
	}
	finding := conflict.finding(CheckTokenKeys, effectTokens)
	finding.Message = "the service-account keys differ: " + conflict.describe(func(readers, _ string) string {
		return "tokens from " + writersHere + " are refused by " + readers
	})
	repair := "Copy " + conflict.file + " and its public key from a node that has the cluster's to " +
		list(conflict.blamed) + "."
	finding.Hint = c.repairHint(repair, conflict.blamed)
	raised := c.raise(finding)
	// A controller manager's controllers use tokens too.
	c.explains(raised, topicTokens, conflict.blamed...)
	c.explains(raised, topicControllerManager, conflict.blamed...)
}

func (c *setupChecker) checkSecretSigners(accepted []string) {
	var hosts []string
	for _, host := range c.hosts {
		keys := host.TokenKeys
		if keys != nil && keys.SignsSecrets != "" && !slices.Contains(accepted, keys.SignsSecrets) {
			hosts = append(hosts, host.Name)
		}
	}
	if len(hosts) == 0 || len(accepted) == 0 {
		return
	}
	finding := blame(CheckTokenKeys, hosts)
	finding.Message = "no apiserver accepts the controller manager's --service-account-private-key-file" +
		onHosts(hosts)
	finding.Effect = "A token that it puts in a Secret while it leads does not work."
	finding.Hint = c.repairHint("Give it the key of the apiserver's --service-account-signing-key-file.", hosts)
	c.raise(finding)
}

func (c *setupChecker) checkEncryption() {
	resources := map[string]bool{}
	for _, host := range c.hosts {
		if host.Encryption != nil {
			for resource := range host.Encryption.Keys {
				resources[resource] = true
			}
		}
	}
	var worst *keyConflict[cluster.EncryptionKey]
	var affected []string
	for _, resource := range slices.Sorted(maps.Keys(resources)) {
		conflict := conflictAmong(c.encryptionHolders(resource))
		if conflict == nil {
			continue
		}
		affected = append(affected, resource)
		if worst == nil || conflict.inEffect && !worst.inEffect {
			worst = conflict
		}
	}
	if worst != nil {
		c.reportEncryption(worst, firstFew(affected, ", "))
	}
}

func (c *setupChecker) encryptionHolders(resource string) []keyHolder[cluster.EncryptionKey] {
	var holders []keyHolder[cluster.EncryptionKey]
	for _, host := range c.hosts {
		if host.Encryption == nil {
			continue
		}
		keys := host.Encryption.KeysFor(resource)
		holders = append(holders, keyHolder[cluster.EncryptionKey]{
			host: host.Name, file: host.Encryption.File, writes: keys[0], reads: keys, pending: host.Encryption.Pending,
		})
	}
	return holders
}

func (c *setupChecker) reportEncryption(conflict *keyConflict[cluster.EncryptionKey], resources string) {
	finding := conflict.finding(CheckEncryptionKeys,
		"Reading or listing "+resources+" fails, depending on which apiserver wrote them and which is asked.")
	clause := func(readers string, key cluster.EncryptionKey) string {
		how := fmt.Sprintf("with the %s key %q", key.Provider, key.Name)
		if key.Provider == "identity" {
			how = "in plain text"
		}
		return readers + " cannot read what is written by " + writersHere + " " + how
	}
	finding.Message = "the encryption of " + resources + " differs: " + conflict.describe(clause)
	var all []string
	for _, node := range c.Nodes {
		all = append(all, node.Name)
	}
	finding.Hint = "Delete no key. Give every node one --encryption-provider-config that has all the keys and " +
		"identity, as in " + conflict.file + ". Then: " + c.rolloutOnHosts("--restart")
	raised := c.raise(finding)
	c.explains(raised, topicSecrets, all...)
	// An apiserver that cannot list Secrets never becomes ready, and its peers may have written them.
	if conflict.inEffect {
		c.makeCause(raised, slices.DeleteFunc(all, func(host string) bool { return !c.informersFail(host) })...)
	}
}

func (c *setupChecker) informersFail(host string) bool {
	return c.Node(host).APIServer.Probe.Reason == cluster.ReasonCheckFailed
}
