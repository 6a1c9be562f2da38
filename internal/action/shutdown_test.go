package action

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

func TestShutdownGrace(t *testing.T) {
	for name, test := range map[string]struct {
		flag         string
		podGrace     *int64
		logged, sole bool
		want         time.Duration
	}{
		"kubeadm's manifest":         {want: 30 * time.Second},
		"the pod's grace period":     {podGrace: new(int64(90)), want: 90 * time.Second},
		"watches are drained slowly": {flag: "--shutdown-watch-termination-grace-period=2m", want: 125 * time.Second},
		"a longer request timeout":   {flag: "--request-timeout=100s", logged: true, want: 105 * time.Second},
		"a request is known to run":  {logged: true, sole: true, want: 65 * time.Second},
		"nothing else serves":        {sole: true, want: 10 * time.Second},
	} {
		manifest := &corev1.Pod{Spec: corev1.PodSpec{
			TerminationGracePeriodSeconds: test.podGrace,
			Containers:                    []corev1.Container{{Command: []string{"kube-apiserver", test.flag}}},
		}}
		got := shutdownGrace(manifest, test.logged, test.sole)
		if got != test.want {
			t.Errorf("%s: %s, want %s", name, got, test.want)
		}
	}
}
