package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	"github.com/kubectlcp/kubectl-cp/internal/capi"
	"github.com/kubectlcp/kubectl-cp/internal/endpoint/octavia"
	"github.com/kubectlcp/kubectl-cp/internal/operation/store/leasestore"
)

// cronJobAccount is the ServiceAccount of deploy/rollout.
const cronJobAccount = "kubectl-cp-rollout/kubectl-cp-rollout"

func parseAccount(text string) (types.NamespacedName, error) {
	namespace, name, _ := strings.Cut(text, "/")
	if len(validation.IsDNS1123Label(namespace)) > 0 || len(validation.IsDNS1123Subdomain(name)) > 0 {
		return types.NamespacedName{}, usagef("--service-account: %q is not NAMESPACE/NAME", text)
	}
	return types.NamespacedName{Namespace: namespace, Name: name}, nil
}

// printGrants writes the Roles that let the CronJob replace the Machines of the selected Clusters.
func (o *rolloutOptions) printGrants(ctx context.Context, s *session) error {
	account, err := parseAccount(o.serviceAccount)
	if err != nil {
		return err
	}
	if s.Hosts != nil {
		return usagef("--print-rbac is for Cluster API, and does not go with an inventory")
	}
	clusters, err := o.selectedClusters(ctx, s)
	if err != nil {
		return err
	}
	// Nothing is printed until all is known, since the output goes straight into kubectl apply.
	var documents []string
	for _, c := range clusters {
		var cloudSecret types.NamespacedName
		if c.InfrastructureKind == capi.KindOpenStackCluster {
			cloudSecret, err = octavia.CAPOSecret(ctx, c.API.Conn().Dynamic, c.Namespace, c.InfrastructureName)
			if err != nil {
				return fmt.Errorf("cluster %s/%s: %w", c.Namespace, c.Name, err)
			}
		}
		lease := leasestore.ForCluster(c).Name()
		for _, grant := range c.RolloutGrants(account, lease, cloudSecret) {
			role, roleErr := yaml.Marshal(grant.Role)
			binding, bindingErr := yaml.Marshal(grant.Binding)
			err := cmp.Or(roleErr, bindingErr)
			if err != nil {
				return err
			}
			documents = append(documents, string(role), string(binding))
		}
	}
	_, err = fmt.Fprint(o.Out, strings.Join(documents, "---\n"))
	return err
}

func (o *rolloutOptions) selectedClusters(ctx context.Context, s *session) ([]*capi.Cluster, error) {
	if s.capiCluster != "" {
		err := s.resolveNamed(ctx)
		return []*capi.Cluster{s.Set.Cluster}, err
	}
	clusters, err := s.listClusters(ctx, o.all, o.selector)
	if err == nil && len(clusters) == 0 {
		err = usagef("no Cluster is selected; name one, or give -n NAMESPACE or -A")
	}
	return clusters, err
}
