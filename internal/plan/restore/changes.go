package restore

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/prose"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const timeFormat = "2006-01-02 15:04:05 MST"

// ago is exact enough to judge a backup by: to the second within an hour, and to the minute beyond.
func ago(now, then time.Time) string {
	const day = 24 * time.Hour
	age := max(now.Sub(then), 0)
	switch {
	case age < time.Hour:
		return age.Round(time.Second).String()
	case age < 2*day:
		return strings.TrimSuffix(age.Round(time.Minute).String(), "0s")
	}
	return fmt.Sprintf("%d days", age/day)
}

// resourceOf splits a key such as /registry/pods/shop/web or /registry/example.com/widgets/a.
// The resource is empty for what is rewritten all the time, or is no object.
func resourceOf(key string) (resource, name string) {
	resource, name = cluster.ObjectAt(key)
	if slices.Contains([]string{"events", "leases", "masterleases", "peerserverleases", "ranges"}, resource) {
		return "", ""
	}
	return resource, name
}

// objects holds names by resource.
type objects map[string][]string

func (o objects) add(key string) {
	resource, name := resourceOf(key)
	if resource != "" {
		o[resource] = append(o[resource], name)
	}
}

// String names the objects whose loss or return reaches beyond the cluster, and counts the others.
func (o objects) String() string {
	named := []string{"persistentvolumes", "nodes", "namespaces"}
	resources := slices.SortedFunc(maps.Keys(o), func(a, b string) int {
		return cmp.Or(slices.Index(named, b)-slices.Index(named, a), len(o[b])-len(o[a]), cmp.Compare(a, b))
	})
	var parts []string
	for _, resource := range resources {
		part := fmt.Sprintf("%s %d", resource, len(o[resource]))
		if slices.Contains(named, resource) {
			part += " (" + prose.ShortList(slices.Sorted(slices.Values(o[resource]))) + ")"
		}
		parts = append(parts, part)
	}
	return cmp.Or(prose.ShortList(parts), "nothing")
}

func describeChanges(restored, present map[string]int64) []string {
	if present == nil {
		return []string{"Whatever was written since then is lost. No member could be read to say what that is."}
	}
	lost, back, changed := objects{}, objects{}, objects{}
	for key, revision := range present {
		old, existed := restored[key]
		switch {
		case !existed:
			lost.add(key)
		case old != revision:
			changed.add(key)
		}
	}
	for key := range restored {
		if _, exists := present[key]; !exists {
			back.add(key)
		}
	}
	return []string{
		"Created since, and will be lost: " + lost.String() + ".",
		"Deleted since, and will come back: " + back.String() + ".",
		"Changed since, and will be as they were: " + changed.String() + ".",
	}
}
