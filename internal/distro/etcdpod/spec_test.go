package etcdpod

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

const etcdPod = `
metadata: {name: etcd-cp1, namespace: kube-system}
spec:
  containers:
    - image: etcd:3.6
      command: [etcd, --trusted-ca-file=/pki/ca.crt, --cert-file=/pki/own/server.crt, --key-file=/server.key]
      volumeMounts:
        - {name: data, mountPath: /var/lib/etcd}
        - {name: own, mountPath: /pki/own/}
        - {name: pki, mountPath: /pki}
        - {name: own, mountPath: /server.key, subPath: cp1.key}
  volumes:
    - {name: data, hostPath: {path: /var/lib/etcd}}
    - {name: pki, hostPath: {path: /etc/kubernetes/pki/etcd}}
    - {name: own, hostPath: {path: /srv/tls}}
`

func TestThePodReadsThreeFilesAndTheShellAndWritesNothing(t *testing.T) {
	var etcd corev1.Pod
	if err := yaml.Unmarshal([]byte(etcdPod), &etcd); err != nil {
		t.Fatal(err)
	}
	pod, err := snapshotPod(&etcd, &corev1.Node{})
	if err != nil {
		t.Fatal(err)
	}
	var paths []string
	for i, volume := range pod.Spec.Volumes {
		if volume.HostPath == nil {
			continue
		}
		paths = append(paths, volume.HostPath.Path)
		if !pod.Spec.Containers[0].VolumeMounts[i].ReadOnly {
			t.Errorf("%s is writable", volume.HostPath.Path)
		}
	}
	want := "/etc/kubernetes/pki/etcd/ca.crt /srv/tls/server.crt /srv/tls/cp1.key /bin /lib /usr/bin /usr/lib /lib64"
	if !slices.Equal(paths, strings.Fields(want)) {
		t.Errorf("it mounts %v", paths)
	}

	etcd.Spec.Volumes[1].HostPath = nil
	if _, err := snapshotPod(&etcd, &corev1.Node{}); err == nil {
		t.Error("a CA that is not on the node was accepted")
	}
}
