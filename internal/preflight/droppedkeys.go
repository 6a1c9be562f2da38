package preflight

import (
	"context"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/clients"
	"github.com/kubectlcp/kubectl-cp/internal/etcd"
	"github.com/kubectlcp/kubectl-cp/internal/inspect"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/prose"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// droppedKey is a key with which an apiserver can read a resource, and no longer could with its new encryption file.
type droppedKey struct {
	cluster.EncryptionKey
	// resource is as the file names it, and may be a wildcard.
	resource string
	after    *cluster.Encryption
}

// storage is where the apiservers keep their objects.
type storage struct {
	// member is nil if none can be read.
	member etcd.ValueReader
	// apiServerFlag returns the values of a flag.
	apiServerFlag func(name string) []string
}

func storageOf(in inspect.Inspector, apiServerFlag func(string) []string) storage {
	return storage{clients.HealthyVoter[etcd.ValueReader](in.Clients, in.Snapshot), apiServerFlag}
}

// checkUnused refuses to drop a key while etcd holds an object that was written with it.
func (s storage) checkUnused(ctx context.Context, dropped []droppedKey) error {
	const keep = "Keep it in the file, behind the first key."
	for _, d := range dropped {
		if s.member == nil || s.isElsewhere(d.resource) {
			return plan.Refuse(keep, "the etcd that holds %s cannot be read, so nothing shows that none needs %s",
				d.resource, describeKey(d.EncryptionKey))
		}
		var stranded []string
		err := s.member.EachValue(ctx, s.prefixOf(d.resource), func(key string, value []byte) {
			resource, name := cluster.ObjectAt(key)
			if resource != "" && cluster.ParseEnvelope(value).Names(d.EncryptionKey) && !d.staysFor(resource) {
				stranded = append(stranded, resource+"/"+name)
			}
		})
		if err != nil {
			return plan.Refuse(keep, "nothing shows that no object needs %s: %v", describeKey(d.EncryptionKey), err)
		}
		if len(stranded) > 0 {
			return plan.Refuse("Write them again first: kubectl get RESOURCE -A -o json | kubectl replace -f -",
				"the new encryption file could not read what is stored with %s: %s",
				describeKey(d.EncryptionKey), prose.ShortList(stranded))
		}
	}
	return nil
}

// isElsewhere reports whether a separate etcd holds the resource. Events do not count, since they expire in any case.
func (s storage) isElsewhere(resource string) bool {
	name, _, _ := strings.Cut(resource, ".")
	overrides := strings.Join(s.apiServerFlag("etcd-servers-overrides"), ",")
	return name != "events" && strings.Contains(overrides, "/"+name+"#")
}

// prefixOf narrows the search for the two usual resources. The keys of others do not always follow from their names.
func (s storage) prefixOf(resource string) string {
	prefix := "registry"
	if values := s.apiServerFlag("etcd-prefix"); len(values) > 0 {
		prefix = values[len(values)-1]
	}
	if resource != "secrets" && resource != "configmaps" {
		resource = ""
	}
	return path.Join("/", prefix, resource) + "/"
}

// staysFor reports whether the new file has the key for a resource, whose name in etcd lacks a built-in group.
func (d droppedKey) staysFor(resource string) bool {
	for _, listed := range slices.Sorted(maps.Keys(d.after.Keys)) {
		if d.after.Keys[resource] == nil && strings.HasPrefix(listed, resource+".") {
			resource = listed
		}
	}
	return slices.Contains(d.after.KeysFor(resource), d.EncryptionKey)
}
