package guard

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectlcp/kubectl-cp/internal/handover"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

// customOwners looks custom resources up as they are needed, since nobody can say beforehand which kinds own pods.
func customOwners(ctx context.Context, api *kube.API) handover.Lookup {
	owners := &handover.CustomOwners{}
	return func(kind, namespace, name string) (metav1.Object, error) {
		// A review may need two owners and a write, all within the webhook's timeout.
		ctx, cancel := context.WithTimeout(ctx, callLimit/2)
		defer cancel()
		return owners.Get(ctx, api, kind, namespace, name)
	}
}
