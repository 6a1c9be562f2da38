package observe

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// apiService is what is needed of an APIService.
type apiService struct {
	Metadata struct{ Name string }
	Spec     struct {
		Group, Version string
		Service        *struct{ Namespace, Name string }
	}
	Status struct{ Conditions []metav1.Condition }
}

// probeAggregated asks each apiserver for the discovery of each aggregated API. The APIService's condition would
// not do, since every apiserver writes its own view into it.
func (ob *observation) probeAggregated(ctx context.Context, eachServer func() []apiServer) []cluster.AggregatedAPI {
	const what = "the aggregated APIs"
	// The apiserver labels those that it serves itself, custom resources included.
	path := "/apis/apiregistration.k8s.io/v1/apiservices?resourceVersion=0&labelSelector=" +
		url.QueryEscape("!kube-aggregator.kubernetes.io/automanaged")
	services, _ := read(ctx, ob, what, func(ctx context.Context) (remote []apiService, err error) {
		var list struct{ Items []apiService }
		err = ob.conn.Caller().Call(ctx, kube.Request{Path: path}, &list)
		for _, service := range list.Items {
			if service.Spec.Service != nil {
				remote = append(remote, service)
			}
		}
		return remote, err
	})
	if len(services) == 0 {
		return nil
	}
	servers := eachServer()
	results := inParallel(services, func(service apiService) []cluster.ProbeResult {
		discovery := kube.Request{Path: "/apis/" + service.Spec.Group + "/" + service.Spec.Version}
		return ob.askTwice(ctx, servers, func(ctx context.Context, s apiServer) cluster.ProbeResult {
			return classifyAggregated(s.Call(ctx, discovery, nil))
		})
	})
	for i, s := range servers {
		s.duties.Aggregated = map[string]cluster.ProbeResult{}
		for j, service := range services {
			s.duties.Aggregated[service.Metadata.Name] = results[j][i]
			if results[j][i].State == cluster.Unknown {
				ob.notChecked("the aggregated API "+service.Metadata.Name, results[j][i])
			}
		}
	}
	var described []cluster.AggregatedAPI
	for _, service := range services {
		described = append(described, service.describe())
	}
	return described
}

func (s apiService) describe() cluster.AggregatedAPI {
	service := s.Spec.Service
	api := cluster.AggregatedAPI{Name: s.Metadata.Name, Namespace: service.Namespace, Service: service.Name}
	for _, condition := range s.Status.Conditions {
		if condition.Type == "Available" && condition.Status == metav1.ConditionFalse {
			api.Unavailable = probe.Unknown(errors.New(cmp.Or(condition.Message, condition.Reason))).Cause
		}
	}
	return api
}

// classifyAggregated counts a backend that takes us for nobody as failed: the apiserver has just authenticated us,
// so the backend does not trust the apiserver's front-proxy certificate.
func classifyAggregated(err error) cluster.ProbeResult {
	reply, _ := errors.AsType[*kube.ReplyError](err)
	switch {
	case apierrors.IsUnauthorized(err), apierrors.IsForbidden(err) && strings.Contains(err.Error(), "system:anonymous"):
		const cause = "the backend does not accept the apiserver's front-proxy certificate"
		return cluster.ProbeResult{State: cluster.Failed, Reason: cluster.ReasonTLS, Cause: cause}
	case reply != nil && reply.Code >= http.StatusInternalServerError:
		return cluster.ProbeResult{State: cluster.Failed, Cause: probe.Unknown(err).Cause}
	}
	return probe.Classify(err)
}
