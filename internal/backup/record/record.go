// Package record keeps the outcome of the last backups in the cluster, where cp-health finds it without access to
// the backups themselves.
package record

import (
	"context"
	"encoding/json"
	"fmt"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// Name is that of the Lease in kube-system. It is a Lease because whoever may run cp-health may read those.
const Name = "kubectl-cp-backup"

// Each run has an annotation of its own, so a write needs no read, and a manual backup cannot hide a dead schedule.
const (
	lastKey      = "kubectl-cp/last-backup"
	scheduledKey = "kubectl-cp/scheduled-backup"
	failedKey    = "kubectl-cp/failed-backup"

	version = 1
)

type stored struct {
	Version int `json:"version"`
	cluster.BackupRun
}

// Read returns nil if nothing has been recorded.
func Read(ctx context.Context, client kubernetes.Interface) (*cluster.Backups, error) {
	lease, err := client.CoordinationV1().Leases(metav1.NamespaceSystem).Get(ctx, Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	backups := &cluster.Backups{Since: lease.CreationTimestamp.Time}
	for key, run := range map[string]**cluster.BackupRun{
		lastKey: &backups.Last, scheduledKey: &backups.Scheduled, failedKey: &backups.Failed,
	} {
		text, found := lease.Annotations[key]
		if !found {
			continue
		}
		var value stored
		if json.Unmarshal([]byte(text), &value) != nil || value.Version != version || value.Time.IsZero() {
			return nil, fmt.Errorf("the Lease %s is damaged, or a newer release wrote it", Name)
		}
		*run = &value.BackupRun
	}
	return backups, nil
}

// Write records a run, which has failed if it has an Error.
func Write(ctx context.Context, client kubernetes.Interface, run cluster.BackupRun) error {
	const maxError = 500
	if text := []rune(run.Error); len(text) > maxError {
		run.Error = string(text[:maxError]) + "..."
	}
	text, err := json.Marshal(stored{version, run})
	if err != nil {
		return err
	}
	annotations := map[string]any{lastKey: string(text)}
	switch {
	case run.Error != "":
		annotations = map[string]any{failedKey: string(text)}
	case run.EverySeconds > 0:
		annotations[scheduledKey], annotations[failedKey] = string(text), nil
	}
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"annotations": annotations}})
	if err != nil {
		return err
	}
	leases := client.CoordinationV1().Leases(metav1.NamespaceSystem)
	apply := func() error {
		options := metav1.PatchOptions{FieldManager: kube.FieldManager}
		_, err := leases.Patch(ctx, Name, types.MergePatchType, patch, options)
		return err
	}
	if err := apply(); !apierrors.IsNotFound(err) {
		return err
	}
	empty := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: Name}}
	_, err = leases.Create(ctx, empty, metav1.CreateOptions{FieldManager: kube.FieldManager})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return err
	}
	return apply()
}
