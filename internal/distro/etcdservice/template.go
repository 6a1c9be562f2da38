package etcdservice

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	certutil "k8s.io/client-go/util/cert"

	"github.com/kubectlcp/kubectl-cp/internal/host"
)

// MemberTemplate is everything that a new member needs, read from a running peer. Making one changes nothing.
type MemberTemplate struct {
	// Service is the new member's.
	Service *Service
	// User runs etcd, and Binary is the path of the etcd binary.
	User, Binary string
	// Trusted holds the CA files by path.
	Trusted map[string][]byte
	// PKI is the peer's. It is copied only if it has the CA's key, which marks a directory that all members share.
	PKI    PKI
	Timers []Timer

	// model is the peer's service. signed holds the certificates that Install has issued.
	model  *Service
	signed PKI

	peer  *host.Host
	units map[string][]byte
	pairs []pairTemplate
}

type pairTemplate struct {
	Pair
	model      *x509.Certificate
	commonName string
	authority  authority
}

const unitScript = `systemctl show etcd.service -p FragmentPath -p DropInPaths -p User
process=/proc/$(systemctl show etcd.service -p MainPID --value)
echo "Binary=$(readlink "$process/exe")"
echo "Arguments=$(tr '\0' '\n' <"$process/cmdline" | sed 1d | tr '\n' ' ')"`

// NewMemberTemplate reads a running member's host.
func NewMemberTemplate(
	ctx context.Context, peer *host.Host, service *Service, mapping HostMapping, keys KeySearch,
) (*MemberTemplate, error) {
	out, err := peer.Run(ctx, host.Command{Script: unitScript})
	if err != nil {
		return nil, err
	}
	unit := map[string]string{}
	for line := range strings.Lines(string(out)) {
		key, value, _ := strings.Cut(line, "=")
		unit[key] = strings.TrimSpace(value)
	}
	t := &MemberTemplate{
		Service: service.MapTo(mapping),
		User:    unit["User"],
		Binary:  strings.TrimSuffix(unit["Binary"], " (deleted)"),
		Trusted: map[string][]byte{},
		model:   service,
		peer:    peer,
		units:   map[string][]byte{},
	}
	switch {
	case !strings.HasPrefix(path.Base(t.Binary), "etcd"):
		return nil, fmt.Errorf("etcd.service on %s runs %s, and only a plain etcd binary can be copied",
			peer.Name(), t.Binary)
	case unit["Arguments"] != "":
		return nil, fmt.Errorf("etcd on %s has settings on its command line, "+
			"and only those in %s can be adapted to another host", peer.Name(), service.EnvFile)
	case len(t.Service.PeerURLs()) == 0 || len(t.Service.ClientURLs()) == 0:
		return nil, fmt.Errorf("%s has no address on the network of %s",
			mapping.Name, strings.Join(service.Addresses(), ", "))
	}
	for _, file := range append(strings.Fields(unit["DropInPaths"]), unit["FragmentPath"]) {
		// A drop-in for every service belongs to the distribution.
		if !strings.Contains(file, "/etcd.service") {
			continue
		}
		if t.units[file], err = peer.ReadFile(ctx, file); err != nil {
			return nil, err
		}
	}
	for _, file := range service.CAFiles() {
		if t.Trusted[file], err = peer.ReadFile(ctx, file); err != nil {
			return nil, err
		}
	}
	if t.PKI, err = ReadPKI(ctx, peer, service); err != nil {
		return nil, err
	}
	if t.Timers, err = ReadTimers(ctx, peer, service); err != nil {
		return nil, err
	}
	return t, t.readPairs(ctx, mapping, keys)
}

func (t *MemberTemplate) readPairs(ctx context.Context, mapping HostMapping, keys KeySearch) error {
	for i, pair := range t.model.Pairs() {
		data, err := t.peer.ReadFile(ctx, pair.Cert)
		if err != nil {
			return err
		}
		chain, err := certutil.ParseCertsPEM(data)
		if err != nil {
			return fmt.Errorf("%s: %s: %w", t.peer.Name(), pair.Cert, err)
		}
		signer, err := keys.find(ctx, chain[0], pair.CA, t.Trusted[pair.CA])
		if err != nil {
			return err
		}
		name := chain[0].Subject.CommonName
		if t.model.Env.Get("ETCD_PEER_CERT_ALLOWED_CN") == "" {
			name = mapping.replaceHostName(name)
		}
		t.pairs = append(t.pairs, pairTemplate{
			Pair:       t.Service.Pairs()[i],
			model:      chain[0],
			commonName: name,
			authority:  signer,
		})
	}
	return nil
}

// Install sets the member up on h, and does not start it. names are the host's names and addresses.
// binary is a file on this machine, or empty to copy the peer's.
func (t *MemberTemplate) Install(
	ctx context.Context, h host.Verified, names []string, binary string, now time.Time,
) error {
	const requireStopped = `! systemctl --quiet is-active etcd.service ||
	{ echo "etcd already runs here" >&2; exit 1; }`
	if _, err := h.Change(ctx, host.Command{Script: requireStopped}); err != nil {
		return err
	}
	if err := t.installBinaries(ctx, h, binary); err != nil {
		return err
	}
	for file, data := range t.units {
		if err := h.WriteFile(ctx, file, data, 0o644); err != nil {
			return err
		}
	}
	// From here on the host's facts name every file, so that a rollback finds them.
	if _, err := h.Change(ctx, host.Command{Script: "systemctl daemon-reload"}); err != nil {
		return err
	}
	err := h.WriteFile(ctx, t.Service.EnvFile, []byte(t.Service.Env.String()), 0o640)
	for file, data := range t.Trusted {
		err = errors.Join(err, h.WriteFile(ctx, file, data, 0o644))
	}
	if err != nil {
		return err
	}
	if err := t.issueCertificates(ctx, h, names, now); err != nil {
		return err
	}
	owned := t.Service.DataDirs()
	for _, pair := range t.pairs {
		owned = append(owned, pair.Key)
	}
	const chownScript = `user=${1:-root}; shift
for file; do [ -e "$file" ] || mkdir -p "$file"; chown "$user" "$file"; chmod go= "$file"; done`
	args := append([]string{t.User}, owned...)
	if _, err := h.Change(ctx, host.Command{Script: chownScript, Args: args}); err != nil {
		return err
	}
	for _, timer := range t.Timers {
		if err := timer.Install(ctx, h, t.model, t.Service); err != nil {
			return err
		}
	}
	return nil
}

func (t *MemberTemplate) issueCertificates(ctx context.Context, h host.Verified, names []string, now time.Time) error {
	names = slices.Concat(names, t.Service.Addresses())
	t.signed = PKI{certs: map[string][]byte{}, keys: map[string][]byte{}}
	for _, pair := range t.pairs {
		cert, key, err := pair.authority.sign(pair.model, pair.commonName, names, now)
		if err != nil {
			return err
		}
		t.signed.certs[pair.Cert] = cert
		t.signed.keys[pair.Key] = key
		// The certificate comes first, so that a rollback recognises the key.
		if err := errors.Join(t.signed.write(ctx, h, pair.Cert), t.signed.write(ctx, h, pair.Key)); err != nil {
			return err
		}
	}
	if t.PKI.CAKey == "" {
		return nil
	}
	return t.PKI.CopyTo(ctx, h, nil)
}

// ShareCertificates gives the peers the certificates that Install has issued, if all members share a directory.
func (t *MemberTemplate) ShareCertificates(ctx context.Context, peers []Member) error {
	if t.PKI.CAKey == "" {
		return nil
	}
	for _, peer := range peers {
		for _, file := range t.signed.Paths() {
			// A name that is the same on every host, such as server.key, means that host's own file.
			if slices.Contains(t.model.OwnFiles(), file) || slices.Contains(peer.OwnFiles(), file) {
				continue
			}
			if err := t.signed.write(ctx, peer.Host, file); err != nil {
				return err
			}
		}
	}
	return nil
}

func (t *MemberTemplate) installBinaries(ctx context.Context, h host.Verified, binary string) error {
	var err error
	if binary == "" {
		err = t.copyBinaries(ctx, h)
	} else {
		err = t.uploadBinary(ctx, h, binary)
	}
	if err != nil {
		return err
	}
	_, err = h.Run(ctx, host.Command{Script: `"$1" --version`, Args: []string{t.Binary}})
	return err
}

func (t *MemberTemplate) uploadBinary(ctx context.Context, h host.Verified, binary string) error {
	data, err := os.ReadFile(binary)
	if err != nil {
		return err
	}
	return h.WriteFile(ctx, t.Binary, data, 0o755)
}

func (t *MemberTemplate) copyBinaries(ctx context.Context, h host.Verified) error {
	dir := path.Dir(t.Binary)
	for _, file := range []string{t.Binary, path.Join(dir, "etcdctl"), path.Join(dir, "etcdutl")} {
		data, err := t.peer.ReadFile(ctx, file)
		if file != t.Binary && errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err == nil {
			err = h.WriteFile(ctx, file, data, 0o755)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
