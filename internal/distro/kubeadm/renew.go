package kubeadm

import (
	"context"
	_ "embed" // For the script.
	"errors"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubectlcp/kubectl-cp/internal/host"
)

// RenewalBackup holds a host's certificates, keys and kubeconfigs as they were before its latest renewal.
const RenewalBackup = "/var/lib/kubectl-cp/renewal-backup"

//go:embed renew.sh
var renewScript string

const (
	endRenewalScript = `rm -f /var/lib/kubectl-cp/renewal`

	// These components read the certificate in their kubeconfig only when they start.
	restartScript = `if ! systemctl --quiet is-active kubelet; then
	echo "its kubelet does not run, and would not start them again" >&2
	exit 1
fi
for comm in $(grep -lsxE 'kube-controller|kube-scheduler|kube-vip' /proc/[0-9]*/comm); do
	process=${comm%/comm}
	[ "$process/ns/net" -ef /proc/self/ns/net ] || continue
	kill -TERM "${process#/proc/}" 2>/dev/null || true
done
`
)

// Renewal is what to renew on a host.
type Renewal struct {
	CertificatesDir string
	// Due lists files. If it is not empty, the renewal fails unless kubeadm changes one of them.
	Due []string
	// BackupID names the backup. An attempt keeps a backup with its own ID, which is from before any change.
	// With an empty ID it keeps any backup.
	BackupID string
}

// Renew renews a host's certificates, after copying the old ones to [RenewalBackup].
func Renew(ctx context.Context, h host.Verified, renewal Renewal) error {
	args := append([]string{renewal.CertificatesDir, RenewalBackup, renewal.BackupID}, renewal.Due...)
	_, err := h.Change(ctx, host.Command{Script: renewScript, Args: args})
	return err
}

// RenewedNothing reports whether [Renew] has failed with every file still as it is in a new backup.
func RenewedNothing(err error) bool {
	exit, ok := errors.AsType[*host.ExitError](err)
	return ok && exit.Code == 3
}

// DefaultCertificateLifetime is how long kubeadm's certificates last unless it is configured otherwise.
const DefaultCertificateLifetime = 365 * 24 * time.Hour

// CertificateLifetime is how long a certificate lasts that kubeadm renews now.
func (c *Config) CertificateLifetime() time.Duration {
	var fields struct {
		Validity metav1.Duration `json:"certificateValidityPeriod"`
	}
	if yaml.Unmarshal([]byte(c.Text()), &fields) != nil || fields.Validity.Duration <= 0 {
		return DefaultCertificateLifetime
	}
	return fields.Validity.Duration
}

// EndRenewal removes the note with which older versions marked a renewal as unfinished.
func EndRenewal(ctx context.Context, h host.Verified) error {
	_, err := h.Change(ctx, host.Command{Script: endRenewalScript})
	return err
}

// RestartControllers tells a host's controller manager, scheduler and kube-vip to stop. The kubelet starts
// them again, so unlike a moved manifest this leaves nothing for us to undo.
func RestartControllers(ctx context.Context, h host.Verified) error {
	_, err := h.Change(ctx, host.Command{Script: restartScript})
	return err
}

// RestartAPIServer is [RestartControllers] for the apiserver.
func RestartAPIServer(ctx context.Context, h host.Verified) (APIServer, error) {
	old := APIServer{host: h}
	out, err := h.Change(ctx, host.Command{Script: processesScript, Args: old.arguments("terminate")})
	old.only = " "
	for line := range strings.Lines(string(out)) {
		id, _, _ := strings.Cut(line, " ")
		old.only += id + " "
	}
	return old, err
}
