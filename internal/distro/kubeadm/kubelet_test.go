package kubeadm

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/host"
)

func TestKubeletEditsKeepWhatAHostHasAndNotWhatItLacks(t *testing.T) {
	const shared = "maxPods: 110\nnewField: 0s\nlogging: {flushFrequency: 0, verbosity: 0}\n"
	for own, want := range map[string]string{
		`{"maxPods": 110, "logging": {"verbosity": 0}}`: `{}`,
		`{"logging": {"verbosity": 2}, "own": 9}`:       `{"logging":{"verbosity":2},"own":9}`,
		`null`: `{}`,
	} {
		edits, err := kubeletEdits([]byte(shared), []byte(own))
		if got, _ := json.Marshal(edits); string(got) != want || err != nil {
			t.Errorf("%s: got %s, want %s: %v", own, got, want, err)
		}
	}
}

func TestTheKubeletsDropInsApplyInItsOwnOrder(t *testing.T) {
	dir := t.TempDir()
	if err := os.Mkdir(filepath.Join(dir, "20"), 0o700); err != nil {
		t.Fatal(err)
	}
	for name, content := range map[string]string{
		"10.conf":     "failCgroupV1: false",
		"20/any.conf": "maxPods: 1",
		"20.conf":     "maxPods: 2",
		"30.conf.bak": "maxPods: 3",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	kubelet := Kubelet{Config: []byte(`{"maxPods":110,"port":1}`), ExtraFlags: map[string]string{"config-dir": dir}}
	got, err := kubelet.EffectiveConfig(t.Context(), host.NewPool(host.Options{}).Host(host.Target{Local: true}))
	if want := `{"failCgroupV1":false,"maxPods":2,"port":1}`; err != nil || string(got) != want {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
}
