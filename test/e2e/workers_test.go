//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

// anyAPIServer returns a client that goes through the lab's balancer or, in a profile with none, straight to the first
// apiserver that accepts a connection. It depends neither on the endpoint under test nor on any one node.
func (r rig) anyAPIServer() kubernetes.Interface {
	r.Helper()
	if r.lab.Host("lb").Exists() {
		return r.clientOf(lab.BalancerAddress())
	}
	config, err := r.lab.RESTConfig(r.lab.Kubeconfig())
	r.must(err)
	config.ServerName = "kubernetes"
	config.Timeout = 10 * time.Second
	config.Dial = func(ctx context.Context, network, _ string) (net.Conn, error) {
		errs := []error{errors.New("no apiserver accepts a connection")}
		for _, host := range r.lab.Hosts() {
			if !strings.HasPrefix(host.Name, "cp") || !host.Running() {
				continue
			}
			conn, err := r.lab.DialContext(ctx, network, host.Address+":6443")
			if err == nil {
				return conn, nil
			}
			errs = append(errs, err)
		}
		return nil, errors.Join(errs...)
	}
	client, err := kubernetes.NewForConfig(config)
	r.must(err)
	return client
}

func readyCondition(node *corev1.Node) corev1.NodeCondition {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition
		}
	}
	return corev1.NodeCondition{}
}

// workerWatch finds out whether a worker was ever not Ready. It compares the times of the Ready condition's last
// transition, so it misses no brief change and needs no connection that outlives the apiservers.
type workerWatch struct {
	rig
	readySince map[string]time.Time
}

func (r rig) watchWorkers() workerWatch {
	r.Helper()
	return workerWatch{rig: r, readySince: r.workersReadySince()}
}

// workersReadySince first waits until both workers are Ready, and have renewed their Leases just now.
func (r rig) workersReadySince() map[string]time.Time {
	r.Helper()
	began := time.Now()
	since := map[string]time.Time{}
	r.eventually(time.Minute, func() error {
		if err := r.checkWorkers(began); err != nil {
			return err
		}
		nodes, err := r.anyAPIServer().CoreV1().Nodes().List(r.Context(), metav1.ListOptions{})
		if err != nil {
			return err
		}
		for _, node := range nodes.Items {
			if slices.Contains(lab.WorkerNames(), node.Name) {
				since[node.Name] = readyCondition(&node).LastTransitionTime.Time
			}
		}
		return nil
	})
	return since
}

// check names each worker that has been NotReady since the watch began.
func (w workerWatch) check() error {
	w.Helper()
	var errs []error
	for name, since := range w.workersReadySince() {
		if !since.Equal(w.readySince[name]) {
			errs = append(errs, fmt.Errorf("worker %s was not Ready until %s", name, since.Format(time.TimeOnly)))
		}
	}
	return errors.Join(errs...)
}

func (w workerWatch) stayedReady() {
	w.Helper()
	w.must(w.check())
}

// workerOrigins are four writers on each worker, which reach the API at a host:port as its kubelet would.
func (r rig) workerOrigins(endpoint string) []origin {
	var origins []origin
	for _, name := range lab.WorkerNames() {
		origins = append(origins, origin{
			name:    name,
			server:  "https://" + endpoint,
			dial:    r.lab.Host(name).DialContext,
			writers: 4,
			every:   400 * time.Millisecond,
		})
	}
	return origins
}

// writeFromWorkers starts writers on each worker, through its own proxy or its own /etc/hosts.
func (r rig) writeFromWorkers(endpoint string) *writers {
	r.Helper()
	return r.writeFrom(r.lab.Kubeconfig(), r.workerOrigins(endpoint)...)
}

// writeThroughVIP starts writers on each worker and on the operator's machine.
func (r rig) writeThroughVIP() *writers {
	r.Helper()
	origins := r.workerOrigins(lab.VIPEndpoint)
	operator := origins[0]
	operator.name = "operator"
	operator.dial = r.lab.DialContext
	return r.writeFrom(r.lab.Kubeconfig(), append(origins, operator)...)
}

// awaitFailureFrom waits until a write from the origin has failed.
func (w *writers) awaitFailureFrom(origin string) {
	w.Helper()
	w.eventually(time.Minute, func() error {
		if w.failedFrom(origin) == 0 {
			return fmt.Errorf("no write from %s has failed", origin)
		}
		return nil
	})
}

// awaitAllWriters waits until each writer has had a write acknowledged that it began after this call.
// By then it has a connection, and any write that hung has ended.
func (w *writers) awaitAllWriters() *writers {
	w.Helper()
	since := time.Now()
	total := 0
	for _, from := range w.origins {
		total += from.writers
	}
	w.eventually(time.Minute, func() error {
		w.mu.Lock()
		defer w.mu.Unlock()
		waiting := total
		for _, began := range w.lastSuccess {
			if began.After(since) {
				waiting--
			}
		}
		if waiting > 0 {
			return fmt.Errorf("%d of %d writers have had no write acknowledged", waiting, total)
		}
		return nil
	})
	return w
}
