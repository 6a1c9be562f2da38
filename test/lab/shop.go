package lab

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// What the users of the lived-in profiles run.
const (
	// WorkloadNamespace holds the workloads and their Secrets.
	WorkloadNamespace = "shop"
	// SlowLabel, set to "true" on a new ConfigMap, sends it to a webhook that answers after WebhookDelay.
	SlowLabel = "example.com/slow"
	// WebhookDelay is long for a webhook, but within Kubernetes' default limit of ten seconds.
	WebhookDelay = 8 * time.Second
)

const (
	volumeHost  = "cp2"
	volumePath  = "/mnt/disks/data"
	webhookPort = 8443
)

func (l *Lab) createWorkloads(ctx context.Context, via *Host) error {
	images, err := imageNames(ctx, l.record.Built.Kubernetes)
	if err != nil {
		return err
	}
	return via.create(ctx, "lived-in/workloads.yaml.tmpl", object{
		"Namespace":  WorkloadNamespace,
		"Image":      images["pause"],
		"PoolLabel":  PoolLabel,
		"FirstNode":  via.Name,
		"VolumeHost": volumeHost,
		"VolumePath": volumePath,
		"Password":   rand.Text(),
		"Token":      rand.Text(),
	})
}

// startWebhook runs it on the balancer's host, so that no change to the cluster can move or stop it.
func (l *Lab) startWebhook(ctx context.Context, via *Host) error {
	const program, certificates = "/usr/local/bin/slow-webhook", "/etc/slow-webhook"
	lb := l.Host("lb")
	module := filepath.Join(l.repository, "test")
	if err := buildStatic(ctx, module, "./lab/cmd/webhook", lb.path("rootfs", program)); err != nil {
		return err
	}
	ca, err := newCA("slow-webhook-ca")
	if err != nil {
		return err
	}
	serving, err := ca.sign("slow-webhook", lb.Name, lb.Address)
	if err != nil {
		return err
	}
	settings := object{
		"Program":      program,
		"Certificates": certificates,
		"Address":      Endpoint(webhookPort),
		"Delay":        WebhookDelay,
		"Label":        SlowLabel,
		"CA":           base64.StdEncoding.EncodeToString(ca.cert),
	}
	if err := errors.Join(
		lb.WriteFile(certificates+"/tls.crt", serving.cert, 0o644),
		lb.WriteFile(certificates+"/tls.key", serving.key, 0o600),
		lb.install(unitDir+"slow-webhook.service", 0o644, "lived-in/slow-webhook.service.tmpl", settings),
	); err != nil {
		return err
	}
	if err := lb.enable(ctx, "slow-webhook"); err != nil {
		return err
	}
	return via.create(ctx, "lived-in/slow-webhook.yaml.tmpl", settings)
}

// waitLivedIn returns when the nodes and workloads are ready, and the workers can reach the webhook and the API.
func (l *Lab) waitLivedIn(ctx context.Context) error {
	if err := l.WaitReady(ctx, l.Kubeconfig()); err != nil {
		return err
	}
	if err := poll(ctx, "the workloads", 2*time.Minute, l.CheckWorkloads); err != nil {
		return err
	}
	return each(l.named(WorkerNames()), func(worker *Host) error {
		for _, address := range []string{ServiceEndpoint, Endpoint(webhookPort)} {
			if err := worker.waitForRoute(ctx, address); err != nil {
				return err
			}
		}
		return nil
	})
}

func (h *Host) waitForRoute(ctx context.Context, address string) error {
	return poll(ctx, h.Name+" to reach "+address, time.Minute, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		conn, err := h.DialContext(ctx, "tcp", address)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

// CheckWorkloads names each Deployment and StatefulSet in the main cluster that lacks a ready replica.
func (l *Lab) CheckWorkloads(ctx context.Context) error {
	client, err := l.Client(l.Kubeconfig())
	if err != nil {
		return err
	}
	var errs []error
	for _, resource := range []string{"deployments", "statefulsets"} {
		apps := schema.GroupVersionResource{Group: "apps", Version: "v1", Resource: resource}
		list, err := client.Resource(apps).List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		for _, item := range list.Items {
			wanted, _, _ := unstructured.NestedInt64(item.Object, "spec", "replicas")
			ready, _, _ := unstructured.NestedInt64(item.Object, "status", "readyReplicas")
			if ready < wanted {
				errs = append(errs, fmt.Errorf("%s %s/%s has %d of %d replicas ready",
					item.GetKind(), item.GetNamespace(), item.GetName(), ready, wanted))
			}
		}
	}
	return errors.Join(errs...)
}
