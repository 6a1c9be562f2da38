package handover

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

const (
	// ownerTTL is how long a change to a custom resource's annotation can go unseen.
	ownerTTL = 10 * time.Second
	// ownerRetention is how long the last answer is kept, for use while the API does not answer.
	ownerRetention = time.Hour
)

// CustomOwners reads the custom resources that own pods. It needs only the right to get them, and no list of kinds.
type CustomOwners struct {
	mu    sync.Mutex
	known map[ownerKey]customOwner
}

type ownerKey struct{ kind, namespace, name string }

type customOwner struct {
	// object is nil if there is none, or none that may be read.
	object metav1.Object
	read   time.Time
}

// Get implements [Lookup] for a kind that is given with its version and group.
func (c *CustomOwners) Get(ctx context.Context, api *kube.API, kind, namespace, name string) (metav1.Object, error) {
	key := ownerKey{kind, namespace, name}
	c.mu.Lock()
	last, known := c.known[key]
	c.mu.Unlock()
	if known && time.Since(last.read) < ownerTTL {
		return last.object, nil
	}
	object, err := readCustomOwner(ctx, api.Conn(), kind, namespace, name)
	switch {
	case err != nil && !known:
		return nil, err
	case err != nil:
		object = last.object
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.known == nil {
		c.known = map[ownerKey]customOwner{}
	}
	if !known {
		maps.DeleteFunc(c.known, func(_ ownerKey, o customOwner) bool { return time.Since(o.read) > ownerRetention })
	}
	c.known[key] = customOwner{object, time.Now()}
	return object, nil
}

func readCustomOwner(ctx context.Context, conn *kube.Conn, kind, namespace, name string) (metav1.Object, error) {
	gvk, _ := schema.ParseKindArg(kind)
	if gvk == nil {
		return nil, fmt.Errorf("the kind %q lacks its version and group", kind)
	}
	ref := metav1.OwnerReference{APIVersion: gvk.GroupVersion().String(), Kind: gvk.Kind, Name: name}
	object, _, err := getObject(ctx, conn, namespace, ref)
	switch {
	case apierrors.IsNotFound(err), apierrors.IsForbidden(err) && !holdsData(gvk.GroupKind()):
		return nil, nil
	case err != nil:
		return nil, err
	}
	// Only this much is kept, since a custom resource can be large.
	annotations := object.GetAnnotations()
	maps.DeleteFunc(annotations, func(key, _ string) bool { return !strings.HasPrefix(key, "kubectl-cp/") })
	return &metav1.ObjectMeta{
		Namespace:       namespace,
		Name:            name,
		UID:             object.GetUID(),
		Annotations:     annotations,
		OwnerReferences: object.GetOwnerReferences(),
	}, nil
}

// holdsData is true of the kinds that the shipped policies are for. To be unable to read one of these is an error.
// For other kinds it cannot be, or a drain would need rights over every operator in the cluster.
func holdsData(kind schema.GroupKind) bool {
	switch kind.String() {
	case kindHumioCluster + "." + humioGroup, "StrimziPodSet.core.strimzi.io", "KafkaNodePool.kafka.strimzi.io":
		return true
	}
	return false
}
