package nodelocal

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
)

func TestConfigMapsKeepAllButTheServer(t *testing.T) {
	toIPv6 := Change{Serving: Servers{server("cp4", "fd00::4")}, Removed: swap().Removed, Endpoint: "cp1:6443"}
	kubeadmConfig := references()[2]
	for _, c := range []struct {
		reference
		change Change
		text   string
	}{
		{kubeProxyReference(), swap(), "# server: cp1\n    server: \"https://{{10.0.0.1|api.local}}:6443\" # x\r\n"},
		{kubeProxyReference(), swap(), "    server: https://10.0.0.12:6443\n"},
		{kubeadmConfig, toIPv6, "certSANs: [10.0.0.1]\ncontrolPlaneEndpoint: {{cp1|\"[fd00::4]:6443\"}}\n"},
	} {
		before, want := sides(c.text)
		got := c.edit(before, c.change)
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestKubeProxyIsRestartedByALaterRun(t *testing.T) {
	now := time.Now()
	pod := func(name string, created time.Time) *corev1.Pod {
		return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
			Namespace:         metav1.NamespaceSystem,
			Name:              name,
			Labels:            map[string]string{"k8s-app": "kube-proxy"},
			CreationTimestamp: metav1.NewTime(created),
			OwnerReferences:   []metav1.OwnerReference{{Kind: "DaemonSet", Controller: new(true)}},
		}}
	}
	client := fake.NewClientset(pod("old", now.Add(-time.Hour)), pod("new", now.Add(time.Minute)), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "kube-proxy"},
		Data:       map[string]string{"kubeconfig.conf": "server: https://10.0.0.1:6443"},
	})
	// The first run is killed after this call.
	err := UpdateConfigMaps(t.Context(), client, swap(), now)
	err = errors.Join(err, UpdateConfigMaps(t.Context(), client, swap(), now.Add(time.Hour)))
	err = errors.Join(err, RestartKubeProxy(t.Context(), client, nil))
	pods, _ := client.CoreV1().Pods(metav1.NamespaceSystem).List(t.Context(), metav1.ListOptions{})
	stored, _ := kubeProxyReference().get(t.Context(), client)
	if err != nil || len(pods.Items) != 1 || pods.Items[0].Name != "new" || len(stored.Annotations) > 0 {
		t.Errorf("%v: the pods are %v, and the annotations %v", err, pods.Items, stored.Annotations)
	}
}

func TestRollingStopsAtAFailure(t *testing.T) {
	items := make([]int, 1000)
	for successes, most := range map[int32]int32{0: 1, 1: 1 + changedAtOnce} {
		var started atomic.Int32
		err := Rolling(t.Context(), items, func(context.Context, int) error {
			if started.Add(1) > successes {
				return errors.New("failed")
			}
			return nil
		})
		if err == nil || started.Load() > most {
			t.Errorf("after %d successes, %d were started: %v", successes, started.Load(), err)
		}
	}
}
