package lab

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// InfrastructureGroup is the API group of LabCluster, LabMachine and their templates, all at version v1.
const InfrastructureGroup = "infrastructure.cluster.x-k8s.io"

// manager is one of Cluster API's programs. They run as processes beside the hosts.
type manager struct {
	name, dir string
	port      int
}

func managers() []manager {
	core := "core"
	if capiBefore("1.14") {
		core = "."
	}
	return []manager{
		{"capi-core", core, 9443},
		{"capi-bootstrap", "bootstrap/kubeadm", 9444},
		{"capi-control-plane", "controlplane/kubeadm", 9445},
	}
}

func (l *Lab) startManagers(ctx context.Context) error {
	logf(l.log, "starting Cluster API")
	ca, err := newCA("webhooks")
	if err != nil {
		return err
	}
	serving, err := ca.sign("webhook", "gateway", gateway)
	if err != nil {
		return err
	}
	if err := errors.Join(
		writeFile(l.path("webhooks", "tls.crt"), serving.cert, 0o644),
		writeFile(l.path("webhooks", "tls.key"), serving.key, 0o600),
	); err != nil {
		return err
	}
	items := providerDefinitions()
	for _, m := range managers() {
		manifests, err := m.manifests(l.record.Built.CAPI, ca.cert)
		if err != nil {
			return fmt.Errorf("read the manifests of %s: %w", m.name, err)
		}
		items = append(items, manifests...)
	}
	if err := l.install(ctx, items); err != nil {
		return err
	}
	for _, m := range managers() {
		args := []string{
			fmt.Sprintf("--webhook-port=%d", m.port),
			"--webhook-cert-dir=" + l.path("webhooks"),
			fmt.Sprintf("--health-addr=127.0.0.1:%d", m.port+100),
			"--diagnostics-address=0",
			"--feature-gates=ClusterTopology=true",
		}
		if !capiBefore("1.10") {
			args = append(args, "--skip-crd-migration-phases=StorageVersionMigration,CleanupManagedFields")
		}
		if err := l.startDaemon(m.name, filepath.Join(l.record.Built.CAPI, m.name), args...); err != nil {
			return err
		}
	}
	for _, m := range managers() {
		if err := poll(ctx, m.name, 2*time.Minute, func(ctx context.Context) error {
			conn, err := l.DialContext(ctx, "tcp", fmt.Sprintf("%s:%d", gateway, m.port))
			if err != nil {
				log, _ := os.ReadFile(l.path(m.name + ".log"))
				return fmt.Errorf("%w; its log ends: %s", err, lastLines(string(log)))
			}
			return conn.Close()
		}); err != nil {
			return err
		}
	}
	return nil
}

// install creates cluster-scoped items, and waits until the definitions among them are served.
func (l *Lab) install(ctx context.Context, items []*unstructured.Unstructured) error {
	client, err := l.Client(l.Kubeconfig())
	if err != nil {
		return err
	}
	for _, item := range items {
		if _, err := client.Resource(resourceOf(item)).Create(ctx, item, metav1.CreateOptions{}); err != nil {
			return fmt.Errorf("create %s %s: %w", item.GetKind(), item.GetName(), err)
		}
	}
	for _, item := range items {
		if item.GetKind() != "CustomResourceDefinition" {
			continue
		}
		if err := poll(ctx, item.GetName(), time.Minute, func(ctx context.Context) error {
			current, err := client.Resource(resourceOf(item)).Get(ctx, item.GetName(), metav1.GetOptions{})
			if err == nil && !conditionTrue(current, "Established") {
				return errors.New("not established")
			}
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}

// manifests does what Cluster API's kustomize files do, with URLs in place of Services.
func (m manager) manifests(dir string, ca []byte) ([]*unstructured.Unstructured, error) {
	config := os.DirFS(filepath.Join(dir, m.name+"-config"))
	names, err := fs.Glob(config, "crd/bases/*.yaml")
	if err != nil {
		return nil, err
	}
	var items []*unstructured.Unstructured
	for _, name := range append(names, "webhook/manifests.yaml") {
		data, err := fs.ReadFile(config, name)
		if err != nil {
			return nil, err
		}
		decoded, err := decodeManifests(data)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		items = append(items, decoded...)
	}
	clientConfig := func(path string) object {
		return object{
			"url":      fmt.Sprintf("https://%s:%d%s", gateway, m.port, path),
			"caBundle": base64.StdEncoding.EncodeToString(ca),
		}
	}
	for _, item := range items {
		if item.GetKind() != "CustomResourceDefinition" {
			item.SetName(m.name + "-" + item.GetName())
			for _, hook := range objects(item.Object, "webhooks") {
				path, _, _ := unstructured.NestedString(hook, "clientConfig", "service", "path")
				hook["clientConfig"] = clientConfig(path)
			}
			continue
		}
		if m.name != "capi-core" {
			item.SetLabels(map[string]string{
				"cluster.x-k8s.io/v1beta1": "v1beta1",
				"cluster.x-k8s.io/v1beta2": "v1beta2",
			})
		}
		if len(objects(item.Object, "spec", "versions")) > 1 {
			if err := unstructured.SetNestedMap(item.Object, object{
				"strategy": "Webhook",
				"webhook":  object{"conversionReviewVersions": []any{"v1"}, "clientConfig": clientConfig("/convert")},
			}, "spec", "conversion"); err != nil {
				return nil, err
			}
		}
	}
	return items, nil
}

func providerDefinitions() []*unstructured.Unstructured {
	var items []*unstructured.Unstructured
	for _, kind := range []string{"LabCluster", "LabClusterTemplate", "LabMachine", "LabMachineTemplate"} {
		plural := strings.ToLower(kind) + "s"
		items = append(items, &unstructured.Unstructured{Object: object{
			"apiVersion": "apiextensions.k8s.io/v1",
			"kind":       "CustomResourceDefinition",
			"metadata": object{
				"name":   plural + "." + InfrastructureGroup,
				"labels": object{"cluster.x-k8s.io/" + capiAPIVersion(): "v1"},
			},
			"spec": object{
				"group": InfrastructureGroup,
				"scope": "Namespaced",
				"names": object{"kind": kind, "plural": plural},
				"versions": []any{object{
					"name": "v1", "served": true, "storage": true,
					"schema": object{
						"openAPIV3Schema": object{"type": "object", "x-kubernetes-preserve-unknown-fields": true},
					},
				}},
			},
		}})
	}
	return items
}
