package capi

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/kube/gitops"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const (
	configSpecPath    = "spec.kubeadmConfigSpec"
	clusterConfigPath = configSpecPath + ".clusterConfiguration"
	filesPath         = configSpecPath + ".files"
	fileKey           = "content"
)

// Config is how a KubeadmControlPlane has kubeadm set its Machines up.
type Config struct {
	// ClusterConfiguration is that part of it, as YAML or JSON.
	ClusterConfiguration string
	// ArgsAsList is true in the versions whose extraArgs are a list, and not a map.
	ArgsAsList bool
	// Owner names what would revert a change: the ClusterClass, Argo CD, Flux or Helm.
	Owner string

	cluster *Cluster
	kcp     object
}

// ReadConfig fetches the KubeadmControlPlane.
func (c *Cluster) ReadConfig(ctx context.Context) (*Config, error) {
	kcp, err := c.get(ctx, kindControlPlane, c.Namespace, c.controlPlane)
	if err != nil {
		return nil, err
	}
	fields, _ := kcp.field(clusterConfigPath).(map[string]any)
	text := []byte("{}")
	if fields != nil {
		text, err = json.Marshal(fields)
	}
	config := &Config{ClusterConfiguration: string(text), ArgsAsList: c.Version != "v1beta1", cluster: c, kcp: kcp}
	config.Owner = gitops.Owner(kcp, gitops.Path(configSpecPath))
	if _, owned := kcp.GetLabels()["topology.cluster.x-k8s.io/owned"]; owned {
		config.Owner = "its ClusterClass"
	}
	return config, err
}

// File returns the content of one of the files that the Machines get. It reports false if they get none at that path.
func (c *Config) File(ctx context.Context, path string) ([]byte, bool, error) {
	files := c.kcp.items(filesPath)
	i := slices.IndexFunc(files, func(file object) bool { return file.text("path") == path })
	switch {
	case i < 0:
		return nil, false, nil
	case files[i].text("encoding") != "":
		return nil, true, fmt.Errorf("%s has the encoding %s, and cannot be compared", path, files[i].text("encoding"))
	case files[i].text("contentFrom.secret.name") == "":
		return []byte(files[i].text("content")), true, nil
	}
	secret, err := read(ctx, c.cluster.API, func(ctx context.Context, conn *kube.Conn) (*corev1.Secret, error) {
		secrets := conn.CoreV1().Secrets(c.cluster.Namespace)
		return secrets.Get(ctx, files[i].text("contentFrom.secret.name"), metav1.GetOptions{})
	})
	if err != nil {
		return nil, true, err
	}
	return secret.Data[files[i].text("contentFrom.secret.key")], true, nil
}

// Write stores a ClusterConfiguration and files, together with the time before which Machines are replaced. That is
// one write, so it causes one rollout, and the time shows whether it has been made. A file's content goes into a
// Secret, since it may hold a key. The write fails if anyone has changed the spec since it was read.
func (c *Config) Write(
	ctx context.Context, clusterConfiguration string, files map[string][]byte, rollout cluster.Field, after time.Time,
) error {
	var fields map[string]any
	err := yaml.Unmarshal([]byte(clusterConfiguration), &fields)
	if err != nil {
		return err
	}
	spec := &unstructured.Unstructured{Object: map[string]any{"spec": c.kcp.DeepCopy().Object["spec"]}}
	set := func(path string, value any) error {
		return unstructured.SetNestedField(spec.Object, value, strings.Split(path, ".")...)
	}
	unstructured.RemoveNestedField(spec.Object, strings.Split(clusterConfigPath, ".")...)
	if !pruneEmpty(fields) {
		err = set(clusterConfigPath, fields)
	}
	entries, _ := object{spec}.field(filesPath).([]any)
	for _, path := range slices.Sorted(maps.Keys(files)) {
		if err == nil {
			entries, err = c.withFile(ctx, entries, path, files[path])
		}
	}
	if err == nil && len(entries) > 0 {
		err = set(filesPath, entries)
	}
	if err == nil {
		err = set(rollout.Path, after.UTC().Format(time.RFC3339))
	}
	if err != nil {
		return err
	}
	return c.cluster.patch(ctx, kindControlPlane, c.kcp.GetName(), types.JSONPatchType, []map[string]any{
		{"op": "test", "path": "/metadata/uid", "value": rollout.UID},
		{"op": "test", "path": "/metadata/generation", "value": c.kcp.GetGeneration()},
		{"op": "replace", "path": "/spec", "value": spec.Object["spec"]},
	})
}

// pruneEmpty removes the mappings that hold nothing, which v1beta2 rejects. It reports whether none is left.
func pruneEmpty(fields map[string]any) bool {
	maps.DeleteFunc(fields, func(_ string, value any) bool {
		inner, isMapping := value.(map[string]any)
		return isMapping && pruneEmpty(inner)
	})
	return len(fields) == 0
}

// withFile stores a file in a Secret that is named after its content, so that an older Machine's stays as it is.
func (c *Config) withFile(ctx context.Context, entries []any, path string, content []byte) ([]any, error) {
	sum := sha256.Sum256(slices.Concat([]byte(c.cluster.UID), content))
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Name:            fmt.Sprintf("%s-file-%x", c.cluster.Name, sum[:6]),
			Labels:          map[string]string{clusterLabel: c.cluster.Name},
			OwnerReferences: []metav1.OwnerReference{c.cluster.Owner()},
		},
		Immutable: new(true),
		Data:      map[string][]byte{fileKey: content},
	}
	secrets := c.cluster.API.Conn().CoreV1().Secrets(c.cluster.Namespace)
	_, err := secrets.Create(ctx, secret, metav1.CreateOptions{FieldManager: kube.FieldManager})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return nil, fmt.Errorf("store %s in a Secret: %w", path, err)
	}
	entries = slices.DeleteFunc(entries, func(entry any) bool {
		fields, _ := entry.(map[string]any)
		return fields["path"] == path
	})
	return append(entries, map[string]any{
		"path": path, "owner": "root:root", "permissions": "0600",
		"contentFrom": map[string]any{"secret": map[string]any{"name": secret.Name, "key": fileKey}},
	}), nil
}
