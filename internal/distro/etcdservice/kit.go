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

// MemberTemplate is all that a new member needs, as learnt from one that runs. Making one changes nothing.
type MemberTemplate struct {
	// Service is the new member's.
	Service *Service
	// User runs etcd, and Binary is the program's path.
	User, Binary string
	// Trusted holds the CA files by path.
	Trusted map[string][]byte
	// PKI is the peer's. It is copied only if it has the CA's key, as a folder that all members share does.
	PKI    PKI
	Timers []Timer

	// model is the peer's service, and signed the certificates that Install has made.
	model  *Service
	signed PKI

	peer  *host.Host
	units map[string][]byte
	pairs []pairKit
}

type pairKit struct {
	Pair
	like       *x509.Certificate
	commonName string
	authority  authority
}

const unitScript = `systemctl show etcd.service -p FragmentPath -p DropInPaths -p User
process=/proc/$(systemctl show etcd.service -p MainPID --value)
echo "Binary=$(readlink "$process/exe")"
echo "Arguments=$(tr '\0' '\n' <"$process/cmdline" | sed 1d | tr '\n' ' ')"`

// NewMemberTemplate reads a running member's host.
func NewMemberTemplate(ctx context.Context, peer *host.Host, service *Service, likeness HostMapping, keys KeySearch) (*MemberTemplate, error) {
	out, err := peer.Run(ctx, host.Command{Script: unitScript})
	if err != nil {
		return nil, err
	}
	unit := map[string]string{}
	for line := range strings.Lines(string(out)) {
		key, value, _ := strings.Cut(line, "=")
		unit[key] = strings.TrimSpace(value)
	}
	k := &MemberTemplate{Service: service.MapTo(likeness), User: unit["User"], Binary: strings.TrimSuffix(unit["Binary"], " (deleted)"), peer: peer, Trusted: map[string][]byte{}, units: map[string][]byte{}}
	switch {
	case !strings.HasPrefix(path.Base(k.Binary), "etcd"):
		return nil, fmt.Errorf("etcd.service on %s runs %s, and only a plain etcd program can be copied", peer.Name(), k.Binary)
	case unit["Arguments"] != "":
		return nil, fmt.Errorf("etcd on %s has settings on its command line, and only those in %s can be adapted to another host", peer.Name(), service.EnvFile)
	case len(k.Service.PeerURLs()) == 0 || len(k.Service.ClientURLs()) == 0:
		return nil, fmt.Errorf("%s has no address on the network of %s", likeness.Name, strings.Join(service.Addresses(), ", "))
	}
	for _, file := range append(strings.Fields(unit["DropInPaths"]), unit["FragmentPath"]) {
		// A drop-in for every service belongs to the distribution.
		if strings.Contains(file, "/etcd.service") {
			if k.units[file], err = peer.ReadFile(ctx, file); err != nil {
				return nil, err
			}
		}
	}
	for _, file := range service.CAFiles() {
		if k.Trusted[file], err = peer.ReadFile(ctx, file); err != nil {
			return nil, err
		}
	}
	k.model = service
	k.PKI, err = ReadPKI(ctx, peer, service)
	if err != nil {
		return nil, err
	}
	k.Timers, err = ReadTimers(ctx, peer, service)
	if err != nil {
		return nil, err
	}
	return k, k.learnPairs(ctx, service, likeness, keys)
}

func (k *MemberTemplate) learnPairs(ctx context.Context, service *Service, likeness HostMapping, keys KeySearch) error {
	for i, pair := range service.Pairs() {
		data, err := k.peer.ReadFile(ctx, pair.Cert)
		if err != nil {
			return err
		}
		chain, err := certutil.ParseCertsPEM(data)
		if err != nil {
			return fmt.Errorf("%s: %s: %w", k.peer.Name(), pair.Cert, err)
		}
		signer, err := keys.find(ctx, chain[0], pair.CA, k.Trusted[pair.CA])
		if err != nil {
			return err
		}
		name := chain[0].Subject.CommonName
		if service.Env.Get("ETCD_PEER_CERT_ALLOWED_CN") == "" {
			name = likeness.rename(name, "")
		}
		k.pairs = append(k.pairs, pairKit{Pair: k.Service.Pairs()[i], like: chain[0], commonName: name, authority: signer})
	}
	return nil
}

// Install sets the member up on h, and does not start it. names are all that the host goes by.
// binary is a file on this machine, or empty for the peer's own program.
func (k *MemberTemplate) Install(ctx context.Context, h host.Verified, names []string, binary string, now time.Time) error {
	if _, err := h.Change(ctx, host.Command{Script: `! systemctl --quiet is-active etcd.service || { echo "etcd already runs here" >&2; exit 1; }`}); err != nil {
		return err
	}
	if err := k.installPrograms(ctx, h, binary); err != nil {
		return err
	}
	for file, data := range k.units {
		if err := h.WriteFile(ctx, file, data, 0o644); err != nil {
			return err
		}
	}
	// From here on the host's facts name every file, so that a rollback finds them.
	if _, err := h.Change(ctx, host.Command{Script: "systemctl daemon-reload"}); err != nil {
		return err
	}
	err := h.WriteFile(ctx, k.Service.EnvFile, []byte(k.Service.Env.String()), 0o640)
	for file, data := range k.Trusted {
		err = errors.Join(err, h.WriteFile(ctx, file, data, 0o644))
	}
	if err != nil {
		return err
	}
	if err := k.installCertificates(ctx, h, names, now); err != nil {
		return err
	}
	owned := k.Service.DataDirs()
	for _, pair := range k.pairs {
		owned = append(owned, pair.Key)
	}
	const own = `user=${1:-root}; shift
for file; do [ -e "$file" ] || mkdir -p "$file"; chown "$user" "$file"; chmod go= "$file"; done`
	if _, err := h.Change(ctx, host.Command{Script: own, Args: append([]string{k.User}, owned...)}); err != nil {
		return err
	}
	for _, timer := range k.Timers {
		if err := timer.Install(ctx, h, k.model, k.Service); err != nil {
			return err
		}
	}
	return nil
}

func (k *MemberTemplate) installCertificates(ctx context.Context, h host.Verified, names []string, now time.Time) error {
	names = slices.Concat(names, k.Service.Addresses())
	k.signed = PKI{certs: map[string][]byte{}, keys: map[string][]byte{}}
	for _, pair := range k.pairs {
		cert, key, err := pair.authority.sign(pair.like, pair.commonName, names, now)
		if err != nil {
			return err
		}
		k.signed.certs[pair.Cert], k.signed.keys[pair.Key] = cert, key
		// The certificate comes first, so that a rollback recognises the key.
		if err := errors.Join(k.signed.write(ctx, h, pair.Cert), k.signed.write(ctx, h, pair.Key)); err != nil {
			return err
		}
	}
	if k.PKI.CAKey == "" {
		return nil
	}
	return k.PKI.CopyTo(ctx, h, nil)
}

// ShareCertificates gives the peers the certificates that Install has made, if all members share one folder.
func (k *MemberTemplate) ShareCertificates(ctx context.Context, peers []Member) error {
	if k.PKI.CAKey == "" {
		return nil
	}
	for _, peer := range peers {
		for _, file := range k.signed.Paths() {
			// A name that is the same on every host, such as server.key, means that host's own file.
			if slices.Contains(k.model.OwnFiles(), file) || slices.Contains(peer.OwnFiles(), file) {
				continue
			}
			if err := k.signed.write(ctx, peer.Host, file); err != nil {
				return err
			}
		}
	}
	return nil
}

func (k *MemberTemplate) installPrograms(ctx context.Context, h host.Verified, binary string) error {
	if binary != "" {
		data, err := os.ReadFile(binary)
		if err == nil {
			err = h.WriteFile(ctx, k.Binary, data, 0o755)
		}
		if err != nil {
			return err
		}
	} else if err := k.copyPrograms(ctx, h); err != nil {
		return err
	}
	_, err := h.Run(ctx, host.Command{Script: `"$1" --version`, Args: []string{k.Binary}})
	return err
}

func (k *MemberTemplate) copyPrograms(ctx context.Context, h host.Verified) error {
	for _, file := range []string{k.Binary, path.Join(path.Dir(k.Binary), "etcdctl"), path.Join(path.Dir(k.Binary), "etcdutl")} {
		data, err := k.peer.ReadFile(ctx, file)
		if file != k.Binary && errors.Is(err, fs.ErrNotExist) {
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
