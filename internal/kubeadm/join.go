package kubeadm

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	_ "embed" // For the scripts.
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/yaml"

	"github.com/kubectlcp/kubectl-cp/internal/ssh"
)

//go:embed join.sh
var joinScript string

//go:embed reset.sh
var resetScript string

// tokenLife bounds a token that a killed run leaves behind.
const tokenLife = 15 * time.Minute

// ErrJoinFailed means that kubeadm ran and failed, so that the host must be rolled back.
var ErrJoinFailed = errors.New("kubeadm join failed")

// Options are the operator's own settings for kubeadm join.
type Options struct {
	IgnorePreflightErrors []string
	// Patches is a folder on the joining host.
	Patches string
}

// Join is one host's way into the control plane.
type Join struct {
	Options
	Client kubernetes.Interface
	Config *Config
	// Operation is the ID of the operation that it is part of.
	Operation string
	Host      ssh.Known
	// Name and Address are those of the new Node, and Port is its apiserver's.
	Name, Address string
	Port          int
	// SetNodeIP is for a host with several addresses, where the kubelet might choose another.
	SetNodeIP bool
	// Peer is a node of the control plane, and CA the fingerprint of the cluster's CA.
	Peer *ssh.Host
	CA   string
	Now  time.Time
}

// Run joins the host, unless an earlier run of the same operation has. Its token lasts only as long as it does.
func (j Join) Run(ctx context.Context) error {
	// Taking the host's lock waits for a join that has outlived its run.
	out, err := j.Host.Change(ctx, ssh.Command{Script: "cat /var/lib/kubectl-cp/join 2>/dev/null || true"})
	if err != nil {
		return err
	}
	switch strings.TrimSpace(string(out)) {
	case j.Operation + " joined":
	case j.Operation + " failed":
		err = fmt.Errorf("%w; its log is /var/lib/kubectl-cp/join.log", ErrJoinFailed)
	default:
		if err = j.attempt(ctx); err != nil && !errors.Is(err, ErrJoinFailed) {
			return err // The join may still be running, and in need of its token.
		}
	}
	return errors.Join(err, j.revokeToken(ctx))
}

func (j Join) attempt(ctx context.Context) error {
	token, err := j.createToken(ctx)
	if err != nil {
		return fmt.Errorf("create a bootstrap token: %w", err)
	}
	if err := j.copySharedFiles(ctx); err != nil {
		return err
	}
	config, err := j.configuration(token)
	if err != nil {
		return err
	}
	_, err = j.Host.Change(ctx, ssh.Command{Script: joinScript, Args: []string{j.Operation, strconv.Itoa(len(config))}, Stdin: bytes.NewReader(config)})
	if exit := new(ssh.ExitError); errors.As(err, &exit) {
		return fmt.Errorf("%w: %s", ErrJoinFailed, strings.Join(strings.Fields(strings.ReplaceAll(exit.Stderr, token, "TOKEN")), " "))
	}
	return err
}

// copySharedFiles takes the keys from host to host through our memory, so that no Secret holds them.
func (j Join) copySharedFiles(ctx context.Context) error {
	files := j.Config.SharedFiles()
	contents := make([][]byte, len(files))
	var reads errgroup.Group
	reads.SetLimit(4) // sshd allows ten sessions on a connection.
	for i, file := range files {
		reads.Go(func() (err error) { contents[i], err = j.Peer.ReadFile(ctx, file); return err })
	}
	if err := reads.Wait(); err != nil {
		return err
	}
	for i, file := range files {
		mode := fs.FileMode(0o644)
		if bytes.Contains(contents[i], []byte("PRIVATE KEY")) {
			mode = 0o600
		}
		if err := j.Host.WriteFile(ctx, file, contents[i], mode); err != nil {
			return err
		}
	}
	return nil
}

// tokenID follows from the operation and the host, so that a later run can revoke the token.
func (j Join) tokenID() string {
	sum := sha256.Sum256([]byte(j.Operation + "/" + j.Name))
	return hex.EncodeToString(sum[:3])
}

func (j Join) createToken(ctx context.Context) (string, error) {
	if err := j.revokeToken(ctx); err != nil {
		return "", err
	}
	secret := strings.ToLower(rand.Text()[:16])
	_, err := j.Client.CoreV1().Secrets(metav1.NamespaceSystem).Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "bootstrap-token-" + j.tokenID()},
		Type:       corev1.SecretTypeBootstrapToken,
		StringData: map[string]string{
			"token-id": j.tokenID(), "token-secret": secret, "description": "kubectl-cp joins " + j.Name,
			"expiration":                     j.Now.Add(tokenLife).UTC().Format(time.RFC3339),
			"usage-bootstrap-authentication": "true", "usage-bootstrap-signing": "true",
			"auth-extra-groups": "system:bootstrappers:kubeadm:default-node-token",
		},
	}, metav1.CreateOptions{})
	return j.tokenID() + "." + secret, err
}

func (j Join) revokeToken(ctx context.Context) error {
	return RevokeToken(ctx, j.Client, j.Operation, j.Name)
}

// RevokeToken deletes the token with which an operation joins the named host, if there is one.
func RevokeToken(ctx context.Context, client kubernetes.Interface, operation, name string) error {
	id := Join{Operation: operation, Name: name}.tokenID()
	if err := client.CoreV1().Secrets(metav1.NamespaceSystem).Delete(ctx, "bootstrap-token-"+id, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("revoke the bootstrap token: %w", err)
	}
	return nil
}

// Endpoint is the control plane's host:port.
func (c *Config) Endpoint() string {
	if _, _, err := net.SplitHostPort(c.ControlPlaneEndpoint); err != nil {
		return net.JoinHostPort(strings.Trim(c.ControlPlaneEndpoint, "[]"), "6443")
	}
	return c.ControlPlaneEndpoint
}

func (j Join) configuration(token string) ([]byte, error) {
	type fields = map[string]any
	registration := fields{"name": j.Name, "ignorePreflightErrors": j.IgnorePreflightErrors}
	if j.SetNodeIP {
		registration["kubeletExtraArgs"] = []fields{{"name": "node-ip", "value": j.Address}}
		if strings.HasSuffix(j.Config.APIVersion, "/v1beta3") {
			registration["kubeletExtraArgs"] = fields{"node-ip": j.Address}
		}
	}
	config := fields{
		"apiVersion": j.Config.APIVersion, "kind": "JoinConfiguration", "nodeRegistration": registration,
		"discovery":    fields{"bootstrapToken": fields{"token": token, "apiServerEndpoint": j.Config.Endpoint(), "caCertHashes": []string{j.CA}}},
		"controlPlane": fields{"localAPIEndpoint": fields{"advertiseAddress": j.Address, "bindPort": j.Port}},
	}
	if j.Patches != "" {
		config["patches"] = fields{"directory": j.Patches}
	}
	return yaml.Marshal(config)
}

// Reset moves a host's stacked etcd data and a copy of /etc/kubernetes into aside, and resets it.
func Reset(ctx context.Context, h ssh.Known, config *Config, aside string) error {
	_, err := h.Change(ctx, ssh.Command{Script: resetScript, Args: []string{aside, config.DataDir()}})
	return err
}

// pullScript goes through the runtime's CRI, which knows the site's mirrors.
const pullScript = `if command -v crictl >/dev/null; then
	for image; do crictl pull "$image" >/dev/null; done
else
	config=$(mktemp)
	trap 'rm -f "$config"' EXIT
	cat >"$config"
	kubeadm config images pull --config "$config" >/dev/null
fi`

// Pull fetches images onto a host.
func Pull(ctx context.Context, h ssh.Known, config *Config, images []string) error {
	_, err := h.Change(ctx, ssh.Command{Script: pullScript, Args: images, Stdin: strings.NewReader(config.Text())})
	return err
}
