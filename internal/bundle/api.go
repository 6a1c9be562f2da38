package bundle

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/url"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubectlcp/kubectl-cp/internal/distro/distribution"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// objectPaths names the file of each list. None grows with the number of workers or pods.
func objectPaths() map[string]string {
	const (
		nodes     = "/api/v1/nodes?resourceVersion=0&labelSelector="
		system    = "/namespaces/kube-system/"
		admission = "/apis/admissionregistration.k8s.io/v1/"
	)
	return map[string]string{
		"version.json":             "/version",
		"nodes.yaml":               nodes + url.QueryEscape(kube.ControlPlaneRole),
		"warnings.yaml":            "/api/v1" + system + "events?limit=500&fieldSelector=type%3DWarning",
		"leases.yaml":              "/apis/coordination.k8s.io/v1" + system + "leases?limit=500",
		"kubernetes-service.yaml":  "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes",
		"apiservices.yaml":         "/apis/apiregistration.k8s.io/v1/apiservices?limit=500",
		"mutating-webhooks.yaml":   admission + "mutatingwebhookconfigurations?limit=500",
		"validating-webhooks.yaml": admission + "validatingwebhookconfigurations?limit=500",
	}
}

func (b *Bundle) collectAPI(ctx context.Context) {
	const what = "the API's objects, metrics and logs"
	api := b.Snapshot.API
	switch {
	case api == nil || b.Clients.API == nil && api.Answer.Cause == "":
		b.miss(what, "there is no kubeconfig")
		return
	// An apiserver that has lost etcd still serves its metrics, and says which of its checks fail.
	case b.Clients.API == nil || api.Detour == "" && !api.Answer.OK() && !kube.Replied(api.Readyz):
		b.miss(what, firstCause(api.Answer, api.Readyz))
		return
	}
	conn := b.Clients.API.Conn()
	at := func(path string) opener {
		return func(ctx context.Context) (io.ReadCloser, error) { return conn.Caller().Page(ctx, path) }
	}
	for name, path := range map[string]string{"readyz.txt": "/readyz?verbose", "metrics.txt": "/metrics"} {
		b.tasks.Go(func() { b.addPage(ctx, "api/"+name, at(path)) })
	}
	for name, path := range objectPaths() {
		b.tasks.Go(func() {
			data, err := b.read(ctx, at(path), fileLimit)
			if err == nil {
				err = b.addJSON("api/"+name, data)
			}
			if err != nil {
				b.fail("api/"+name, err)
			}
		})
	}
	if b.Snapshot.Distribution == nil {
		b.tasks.Go(func() { b.collectKubeadmConfig(ctx, conn) })
	}
	b.tasks.Go(func() { b.collectPods(ctx, conn) })
}

// collectKubeadmConfig decodes the configuration, since a flag's name and its value are on different lines of it.
func (b *Bundle) collectKubeadmConfig(ctx context.Context, conn *kube.Conn) {
	const name = "api/kubeadm-config.yaml"
	ctx, cancel := context.WithTimeout(ctx, b.fileTimeout())
	defer cancel()
	config, err := conn.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, "kubeadm-config", metav1.GetOptions{})
	if err == nil {
		err = b.addYAML(name, []byte(config.Data["ClusterConfiguration"]))
	}
	if err != nil {
		b.fail(name, err)
	}
}

// addYAML leaves the comments out, where an old password is easily forgotten.
func (b *Bundle) addYAML(name string, text []byte) error {
	data, err := yaml.YAMLToJSON(text)
	if err != nil {
		return errors.New("it is not valid YAML") // The parser's error may quote it.
	}
	if !bytes.HasPrefix(data, []byte("{")) {
		return errors.New("it is not a YAML mapping")
	}
	return b.addJSON(name, data)
}

func (b *Bundle) collectPods(ctx context.Context, conn *kube.Conn) {
	pods, err := b.listPods(ctx, conn)
	if err != nil {
		b.fail("the control plane's pods, and their logs", err)
	}
	for _, pod := range pods {
		// Any user can label a pod of their own as a component.
		if pod.Annotations[corev1.MirrorPodAnnotationKey] == "" || len(pod.Spec.Containers) == 0 {
			continue
		}
		container := pod.Spec.Containers[0].Name
		pod.APIVersion, pod.Kind = "v1", "Pod"
		b.addDocument(fileName("nodes", pod.Spec.NodeName, "pods", pod.Name+".yaml"), pod)
		if host := b.Snapshot.Host(pod.Spec.NodeName); host != nil && host.SSH.OK() {
			continue // Its disk has the logs, whether or not its kubelet answers.
		}
		b.tasks.Go(func() { b.collectPodLog(ctx, conn, &pod, container, false) })
		if slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool {
			return s.Name == container && s.LastTerminationState.Terminated != nil
		}) {
			b.tasks.Go(func() { b.collectPodLog(ctx, conn, &pod, container, true) })
		}
	}
}

func (b *Bundle) listPods(ctx context.Context, conn *kube.Conn) ([]corev1.Pod, error) {
	ctx, cancel := context.WithTimeout(ctx, b.fileTimeout())
	defer cancel()
	if d := b.Snapshot.Distribution; d != nil && d.Name == cluster.OpenShift {
		var all []corev1.Pod
		for _, component := range []string{kube.Etcd, kube.APIServer, kube.ControllerManager, kube.Scheduler} {
			pods, err := distribution.OpenShiftPods(ctx, conn, component)
			if err != nil {
				return all, err
			}
			all = append(all, pods...)
		}
		return all, nil
	}
	options := metav1.ListOptions{LabelSelector: "tier=control-plane", ResourceVersion: "0"}
	list, err := conn.CoreV1().Pods(metav1.NamespaceSystem).List(ctx, options)
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

func (b *Bundle) collectPodLog(ctx context.Context, conn *kube.Conn, pod *corev1.Pod, container string, previous bool) {
	name := container + ".log"
	if previous {
		name = container + ".previous.log"
	}
	options := &corev1.PodLogOptions{
		Container:  container,
		Previous:   previous,
		Timestamps: true,
		TailLines:  new(int64(logLines)),
	}
	log, err := b.read(ctx, conn.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, options).Stream, fileLimit)
	if len(log) > fileLimit {
		log = log[:bytes.LastIndexByte(log, '\n')+1]
	}
	b.addLog(fileName("nodes", pod.Spec.NodeName, "logs", name), log, err)
}
