package observe

import (
	"context"
	"fmt"
	"slices"
	"sync"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// duty returns one request without which a credential is of no use, and that no ordinary user may make.
func duty(use cluster.CredentialUse, node string) (request authorizationv1.ResourceAttributes, known bool) {
	const system = metav1.NamespaceSystem
	request, known = map[cluster.CredentialUse]authorizationv1.ResourceAttributes{
		cluster.UseKubeletClient:     {Verb: "get", Resource: "nodes", Subresource: "proxy"},
		cluster.UseScheduler:         {Verb: "create", Resource: "pods", Subresource: "binding", Namespace: system},
		cluster.UseControllerManager: {Verb: "watch", Resource: "pods"},
		cluster.UseAdmin:             {Verb: "update", Resource: "configmaps", Namespace: system},
		cluster.UseKubelet: {
			Verb: "update", Group: "coordination.k8s.io", Resource: "leases",
			Namespace: corev1.NamespaceNodeLease, Name: node,
		},
	}[use]
	return request, known
}

// reviewAccess asks the API whether each user in the nodes' certificates may do its job. A review stores nothing.
// The readings are those of the first hosts in the setup.
func (r *setupReading) reviewAccess(ctx context.Context, readings []hostReading) {
	ctx, cancel := context.WithTimeout(ctx, r.deadline)
	defer cancel()
	reviews := map[string]func() cluster.State{}
	var all sync.WaitGroup
	for i, reading := range readings {
		host := &r.setup.Hosts[i]
		for j := range host.Credentials {
			credential := &host.Credentials[j]
			request, known := duty(credential.Use, host.Name)
			unauthorized := credential.Use == cluster.UseKubeletClient && reading.sources.Files.KubeletAllowsAll()
			if !known || unauthorized || credential.Unusable != "" {
				continue
			}
			credential.Needs = describeRequest(request)
			key := fmt.Sprintf("%q %q %s", credential.User, credential.Groups, credential.Needs)
			if reviews[key] == nil {
				reviews[key] = sync.OnceValue(func() cluster.State { return r.review(ctx, credential, request) })
			}
			review := reviews[key]
			all.Go(func() { credential.Access = review() })
		}
	}
	all.Wait()
}

func describeRequest(request authorizationv1.ResourceAttributes) string {
	text := request.Verb + " " + request.Resource
	if request.Subresource != "" {
		text += "/" + request.Subresource
	}
	if request.Name != "" {
		text += " named " + request.Name
	}
	return text
}

func (r *setupReading) review(
	ctx context.Context, credential *cluster.Credential, request authorizationv1.ResourceAttributes,
) cluster.State {
	// An apiserver that is not ready may not have loaded the role bindings yet.
	if r.conn == nil || !r.snapshot.API.Readyz.OK() {
		return cluster.Unknown
	}
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User:               credential.User,
		Groups:             append(slices.Clone(credential.Groups), "system:authenticated"),
		ResourceAttributes: &request,
	}}
	answer, err := r.conn.AuthorizationV1().SubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
	switch {
	case err != nil:
		r.notChecked("the rights of the components' users", probe.Unknown(err))
		return cluster.Unknown
	case answer.Status.Allowed:
		return cluster.OK
	case answer.Status.EvaluationError != "":
		return cluster.Unknown
	}
	return cluster.Failed
}
