package store

import (
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/machines"
	"github.com/kubectlcp/kubectl-cp/internal/plan/scaleetcd"
	"github.com/kubectlcp/kubectl-cp/internal/plan/scalenodes"
	"github.com/kubectlcp/kubectl-cp/internal/plan/workers"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/rollout"
)

// intentV1 is the one struct in which version 1 kept every kind of operation. Targets have kept their format.
// The first release wrote no Removal, so its operations keep etcd's data and verify no kubelets, as was confirmed.
type intentV1 struct {
	plan.Targets
	Kind                        plan.Kind
	ID, Summary, Through, Group string
	Request, Notes, Afterwards  []string
	Traces, Done, Begun         []string
	From, To, Tolerance         int
	Count, Short                int
	Field                       cluster.Field
	EtcdCluster                 cluster.ID
	MarkOnly, SaveFirst         bool
	DrainLimit                  time.Duration
	DrainLimitGrows             bool
	EtcdServers                 []string
	Repointed                   []plan.Target
	Method                      rollout.Method
	After                       time.Time
	PodHandovers                []plan.PodHandover
	Removal                     struct {
		DeleteData, VerifyKubelets bool
		NotReady                   []string
	}
}

func decodeV1(text string) (*Record, error) {
	var old struct {
		Record
		Intent intentV1
	}
	err := unmarshal(text, &old)
	if err != nil {
		return nil, err
	}
	i := old.Intent
	spec := i.spec()
	if spec == nil {
		return nil, unknownKind(i.Kind)
	}
	old.Request = i.Request
	old.Operation = &plan.Operation{
		ID:               i.ID,
		Summary:          i.Summary,
		Notes:            i.Notes,
		NextSteps:        i.Afterwards,
		LoadBalancerKind: i.Through,
		EtcdCluster:      i.EtcdCluster,
		Spec:             spec,
		Status:           plan.Status{Done: i.Done, Begun: i.Begun, Notes: i.Traces, PodHandovers: i.PodHandovers},
	}
	return &old.Record, nil
}

func (i intentV1) spec() plan.Spec {
	size := plan.Size{From: i.From, To: i.To, FaultTolerance: i.Tolerance}
	switch i.Kind {
	case "ScaleNodes":
		options := scalenodes.Options{
			SaveSnapshot:      i.SaveFirst,
			DeleteData:        i.Removal.DeleteData,
			DrainTimeout:      i.DrainLimit,
			DrainTimeoutGrows: i.DrainLimitGrows,
		}
		return &scalenodes.Spec{
			Targets: i.Targets, Size: size, Options: options,
			VerifyKubelets: i.Removal.VerifyKubelets, NotReady: i.Removal.NotReady,
		}
	case "ScaleEtcd":
		options := scaleetcd.Options{SaveSnapshot: i.SaveFirst, DeleteData: i.Removal.DeleteData}
		return &scaleetcd.Spec{
			Targets: i.Targets, Size: size, Options: options, EtcdServers: i.EtcdServers, Restarting: i.Repointed,
		}
	case "ScaleMachines":
		return &machines.ScaleSpec{
			Targets: i.Targets, Size: size, Field: i.Field, Replicas: i.Count, MarkOnly: i.MarkOnly,
		}
	case "ReplaceMachines":
		return &machines.ReplaceSpec{
			Targets: i.Targets, Size: size, GroupUID: i.Group, Method: i.Method, CreatedBefore: i.After,
		}
	case "RemoveHooks":
		return &machines.RemoveHooksSpec{Machines: i.Staying}
	case "ReplaceWorkers":
		// After held whichever of the two times the method uses.
		return &workers.Spec{
			Leaving: i.Leaving, GroupUID: i.Group, Replicas: i.Count, Method: i.Method, Unavailable: i.Short,
			NewestMachine: i.After, RolloutAfter: i.After,
		}
	}
	return nil
}
