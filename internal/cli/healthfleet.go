package cli

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/kubectlcp/kubectl-cp/internal/cli/ui"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

func (o *healthOptions) checkMany(ctx context.Context, s *session) (checkResult, error) {
	clusters, err := s.listClusters(ctx, o.all, o.selector)
	if isUsage(err) {
		return checkResult{}, err
	}
	if err != nil {
		cause := probe.Unknown(err).Cause
		list := ui.NewReportList(nil)
		list.Error = "could not list the Clusters: " + cause
		expired := s.expiredLogin(err)
		if expired != nil {
			list.Error += ". " + expired.Hint
		}
		return checkResult{status: list.Status, fault: cause,
			print: func() error { return o.PrintReports(o.format, list) }}, nil
	}

	reports, advance := make([]health.Report, len(clusters)), o.Bar(len(clusters), "Cluster")
	var group errgroup.Group
	group.SetLimit(clustersAtOnce)
	for i, c := range clusters {
		group.Go(func() error {
			defer advance()
			one := s.Workload(c)
			defer one.Close()
			reports[i] = health.Evaluate(one.Observe(ctx, o.view()), one.Hints())
			return nil
		})
	}
	_ = group.Wait()
	list := ui.NewReportList(reports)
	v := checkResult{
		status: list.Status, fault: "no Clusters found", print: func() error { return o.PrintReports(o.format, list) },
	}
	for i := range slices.Backward(reports) {
		fault := plan.Problem(reports[i].Faults())
		if fault != "" {
			v.fault = fmt.Sprintf("%s/%s: %s", clusters[i].Namespace, clusters[i].Name, fault)
		}
	}
	return v, nil
}
