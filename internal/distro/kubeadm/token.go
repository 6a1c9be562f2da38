package kubeadm

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// tokenTTL limits the life of a token that a killed run leaves behind.
const tokenTTL = 15 * time.Minute

// tokenID is derived from the operation and the host, so that a later run can revoke the token.
func tokenID(operation, name string) string {
	sum := sha256.Sum256([]byte(operation + "/" + name))
	return hex.EncodeToString(sum[:3])
}

func (j Join) createToken(ctx context.Context) (string, error) {
	if err := RevokeToken(ctx, j.Client, j.Operation, j.Node.Name); err != nil {
		return "", err
	}
	id := tokenID(j.Operation, j.Node.Name)
	secret := strings.ToLower(rand.Text()[:16])
	_, err := j.Client.CoreV1().Secrets(metav1.NamespaceSystem).Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "bootstrap-token-" + id},
		Type:       corev1.SecretTypeBootstrapToken,
		StringData: map[string]string{
			"token-id":                       id,
			"token-secret":                   secret,
			"description":                    "kubectl-cp joins " + j.Node.Name,
			"expiration":                     j.Now.Add(tokenTTL).UTC().Format(time.RFC3339),
			"usage-bootstrap-authentication": "true",
			"auth-extra-groups":              "system:bootstrappers:kubeadm:default-node-token",
		},
	}, metav1.CreateOptions{})
	return id + "." + secret, err
}

// RevokeToken deletes the token with which an operation joins the named host, if there is one.
func RevokeToken(ctx context.Context, client kubernetes.Interface, operation, name string) error {
	secret := "bootstrap-token-" + tokenID(operation, name)
	err := client.CoreV1().Secrets(metav1.NamespaceSystem).Delete(ctx, secret, metav1.DeleteOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("revoke the bootstrap token: %w", err)
	}
	return nil
}
