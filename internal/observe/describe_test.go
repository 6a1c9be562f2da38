package observe

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectlcp/kubectl-cp/internal/capi"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

func TestANodeIsAsOldAsTheOlderOfItsMachineAndItsNode(t *testing.T) {
	early := time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)
	late := early.AddDate(0, 0, 300)
	for _, made := range []struct{ machine, node time.Time }{{early, late}, {late, early}} {
		h := &hostInfo{
			machine: &capi.Machine{Machine: cluster.Machine{Created: made.machine}},
			object:  &corev1.Node{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(made.node)}},
		}
		got := h.describe(defaultAPIPort).Created
		if !got.Equal(early) {
			t.Errorf("%+v: %s", made, got)
		}
	}
}

func TestANewMachineHasTheAPIPortOfItsPeers(t *testing.T) {
	apiServer := corev1.Container{Name: kube.APIServer, Command: []string{kube.APIServer, "--secure-port=8443"}}
	peer := &hostInfo{
		pods: map[string]*corev1.Pod{kube.APIServer: {Spec: corev1.PodSpec{Containers: []corev1.Container{apiServer}}}},
	}
	booting := &hostInfo{machine: &capi.Machine{}}
	got := booting.describe(peersAPIPort([]*hostInfo{booting, peer})).APIPort
	if got != 8443 {
		t.Errorf("its port is %d", got)
	}
}
