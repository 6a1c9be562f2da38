package kube

import (
	"cmp"
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Event records an Event. Callers only mention a failure, since no work depends on an Event.
func (a *API) Event(ctx context.Context, about corev1.ObjectReference, warning bool, reason, message string) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	now := metav1.NewTime(a.Now())
	kind := corev1.EventTypeNormal
	if warning {
		kind = corev1.EventTypeWarning
	}
	_, err := a.Conn().CoreV1().Events(cmp.Or(about.Namespace, metav1.NamespaceDefault)).Create(ctx, &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{GenerateName: about.Name + "-"},
		InvolvedObject: about,
		Type:           kind,
		Reason:         reason,
		Message:        message[:min(len(message), 1024)],
		Source:         corev1.EventSource{Component: FieldManager},
		FirstTimestamp: now,
		LastTimestamp:  now,
		Count:          1,
	}, metav1.CreateOptions{})
	return err
}
