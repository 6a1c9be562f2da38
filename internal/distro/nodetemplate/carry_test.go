package nodetemplate

import (
	"fmt"
	"math/rand"
	"slices"
	"strings"
	"testing"
	"testing/quick"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func etcdWith(t *testing.T, image, flags, more string) *corev1.Pod {
	t.Helper()
	pod := &corev1.Pod{}
	text := "metadata: {name: etcd}\nspec:\n  containers:\n  - name: etcd\n" + more
	if err := yaml.UnmarshalStrict([]byte(text), pod); err != nil {
		t.Fatal(err)
	}
	MainContainer(pod).Image = image
	MainContainer(pod).Command = strings.Fields("etcd " + flags)
	return pod
}

func merged(t *testing.T, r Revision) *corev1.Pod {
	t.Helper()
	pod, err := r.Merge()
	if err != nil {
		t.Fatal(err)
	}
	return pod
}

func TestFlagsAreCarriedOver(t *testing.T) {
	for _, c := range []struct {
		name, base, current, next, want string
		inexact                         bool
	}{
		{name: "by kubeadm", base: "--a=1 --b=1", current: "--b=1 --a=1", next: "--a=2 --c=1", want: "--a=2 --c=1"},
		{name: "added", base: "--a=1", current: "--a=1 --x 2 --y", next: "--a=2", want: "--a=2 --x 2 --y"},
		{name: "changed", base: "--a=1", current: "--a=5", next: "--a=2", want: "--a=5"},
		{name: "repeated", base: "--a=1", current: "--a=1 --a=3", next: "--a=2", want: "--a=1 --a=3"},
		{name: "removed", base: "--a=1 --b=1", current: "--a=1", next: "--a=1 --b=2", want: "--a=1"},
		{name: "added by a later kubeadm", base: "--b=1", next: "--b=1", want: "--b=1", inexact: true},
		{
			name: "with a successor", base: "--experimental-w=5s --experimental-initial-corrupt-check=true",
			current: "--experimental-w=9s --experimental-initial-corrupt-check=false",
			next:    "--w=5s --feature-gates=InitialCorruptCheck=true",
			want:    "--experimental-w=9s --experimental-initial-corrupt-check=false",
		},
	} {
		pod := merged(t, Revision{
			Base: etcdWith(t, "etcd:1", c.base, ""), Current: etcdWith(t, "etcd:1", c.current, ""),
			Next: etcdWith(t, "etcd:2", c.next, ""), InexactBase: c.inexact,
		})
		if got := strings.Join(MainContainer(pod).Command, " "); got != "etcd "+c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestTheRestOfAPodIsCarriedOver(t *testing.T) {
	r := Revision{
		Base: etcdWith(t, "registry.example/etcd:1", "",
			"    startupProbe: {httpGet: {port: 2381}, periodSeconds: 10}"),
		Current: etcdWith(t, "mirror.example:5000/etcd:1@sha256:00", "--token=secret", `
    startupProbe: {httpGet: {port: 2381}, periodSeconds: 1}
    env: [{name: GOGC, value: "200"}]
    volumeMounts: [{name: logs, mountPath: /logs}]
  - {name: exporter, image: "exporter:7"}
  volumes: [{name: logs, hostPath: {path: /var/log/etcd}}]`),
		Next: etcdWith(t, "registry.example/etcd:2", "", `
    startupProbe: {httpGet: {port: probe-port}, periodSeconds: 10}
    ports: [{name: probe-port, containerPort: 2381}]`),
	}
	slices.Reverse(r.Current.Spec.Containers)
	pod := merged(t, r)
	main := MainContainer(pod)
	got := fmt.Sprintln(main.Image, main.StartupProbe.HTTPGet.Port.String(), main.StartupProbe.PeriodSeconds,
		len(main.Ports), main.Env[0].Value, hostPath(pod, main, "/logs"), pod.Spec.Containers[0].Image)
	if want := "mirror.example:5000/etcd:2 probe-port 1 1 200 /var/log/etcd exporter:7\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	edits := strings.Join(r.Edits(), ", ")
	for _, name := range []string{"--token", "GOGC", "/logs", "its probes"} {
		if !strings.Contains(edits, name) || strings.Contains(edits, "secret") {
			t.Errorf("the edits are %q, want %s and no value", edits, name)
		}
	}
}

// With no edit the result is kubeadm's, and where kubeadm changes nothing it is what runs.
func TestAMergeWithAnUnchangedSideIsTheOtherSide(t *testing.T) {
	random := func(bits uint16) *corev1.Pod {
		var flags []string
		for i := range 8 {
			if value := bits >> (2 * i) & 3; value > 0 {
				flags = append(flags, fmt.Sprintf("--f%d=%d", i, value))
			}
		}
		return etcdWith(t, "etcd:1", strings.Join(flags, " "), "")
	}
	same := func(a, b *corev1.Pod) bool { return len(differences(a, b, "a", "b")) == 0 }
	holds := func(base, other uint16) bool {
		a, b := random(base), random(other)
		return same(merged(t, Revision{Base: a, Current: a, Next: b}), b) &&
			same(merged(t, Revision{Base: a, Current: b, Next: a}), b)
	}
	if err := quick.Check(holds, &quick.Config{Rand: rand.New(rand.NewSource(1))}); err != nil {
		t.Error(err)
	}
}
