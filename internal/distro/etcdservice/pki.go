package etcdservice

import (
	"bytes"
	"context"
	"crypto"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/kubectlcp/kubectl-cp/internal/host"
)

// PKI is the files in a member's certificate directories that belong to etcd's CA: what that CA has
// signed, the keys to those certificates, and its own key. The directories may hold others' files too.
//
// Kubespray and KubeKey v3 keep all of these on every member, and read them from the first. If
// Kubespray does not find the CA's key there, it makes a new CA.
type PKI struct {
	// CAKey is the path of the CA's key, and empty if the host has none.
	CAKey string

	certs, keys map[string][]byte
}

const readPEMFilesScript = `for dir; do
	[ -d "$dir" ] || continue
	find -L "$dir" -mindepth 1 -maxdepth 1 -type f -size -65k -exec sh -c '
		for file; do
			if grep -q -e "-----BEGIN " "$file"; then printf "%s\0%s\0" "$file" "$(base64 <"$file")"; fi
		done' sh {} +
done`

// ReadPKI reads the directories of a member's certificates.
func ReadPKI(ctx context.Context, h *host.Host, member *Service) (PKI, error) {
	var dirs []string
	for _, pair := range member.Pairs() {
		dirs = append(dirs, path.Dir(pair.Cert), path.Dir(pair.Key))
	}
	for _, file := range member.CAFiles() {
		dirs = append(dirs, path.Dir(file))
	}
	dirs = slices.DeleteFunc(dirs, func(dir string) bool { return !path.IsAbs(dir) })
	slices.Sort(dirs)
	out, err := h.Run(ctx, host.Command{Script: readPEMFilesScript, Args: slices.Compact(dirs)})
	if err != nil {
		return PKI{}, err
	}
	files := map[string][]byte{}
	fields := strings.Split(string(out), "\x00")
	for i := 0; i+1 < len(fields); i += 2 {
		data, err := base64.StdEncoding.DecodeString(fields[i+1])
		if err != nil {
			return PKI{}, fmt.Errorf("%s: read %s: %w", h.Name(), fields[i], err)
		}
		files[fields[i]] = data
	}
	return selectPKI(files, member.CAFiles()), nil
}

func selectPKI(files map[string][]byte, caFiles []string) PKI {
	var authorities, issued []*x509.Certificate
	for _, file := range caFiles {
		bundle, _ := certutil.ParseCertsPEM(files[path.Clean(file)])
		authorities = append(authorities, bundle...)
	}
	pki := PKI{certs: map[string][]byte{}, keys: map[string][]byte{}}
	for file, data := range files {
		chain, err := certutil.ParseCertsPEM(data)
		if err != nil || chain[0].IsCA {
			continue
		}
		signed := func(ca *x509.Certificate) bool { return chain[0].CheckSignatureFrom(ca) == nil }
		if slices.ContainsFunc(authorities, signed) {
			pki.certs[file] = data
			issued = append(issued, chain[0])
		}
	}
	for _, file := range slices.Sorted(maps.Keys(files)) {
		key := parseKey(files[file])
		matches := func(cert *x509.Certificate) bool { return isKeyOf(key, cert) }
		switch {
		case slices.ContainsFunc(authorities, matches):
			pki.CAKey = file
		case !slices.ContainsFunc(issued, matches):
			continue
		}
		pki.keys[file] = files[file]
		delete(pki.certs, file) // One file can hold both.
	}
	return pki
}

// parseKey returns nil if data holds no private key.
func parseKey(data []byte) crypto.Signer {
	key, _ := keyutil.ParsePrivateKeyPEM(bytes.TrimPrefix(data, []byte("\ufeff")))
	signer, _ := key.(crypto.Signer)
	return signer
}

func isKeyOf(key crypto.Signer, cert *x509.Certificate) bool {
	if key == nil {
		return false
	}
	public, ok := key.Public().(interface{ Equal(crypto.PublicKey) bool })
	return ok && public.Equal(cert.PublicKey)
}

// Paths lists the keys first, since a key can be recognised only while its certificate is there.
func (p PKI) Paths() []string {
	return slices.Concat(slices.Sorted(maps.Keys(p.keys)), slices.Sorted(maps.Keys(p.certs)))
}

// CopyTo writes the files that h lacks, except those at the given paths. The CA's key comes
// last, so that a host that has it has the rest too.
func (p PKI) CopyTo(ctx context.Context, h host.Verified, except []string) error {
	paths := slices.Concat(slices.Sorted(maps.Keys(p.certs)), slices.Sorted(maps.Keys(p.keys)))
	paths = slices.DeleteFunc(paths, func(file string) bool { return file == p.CAKey || slices.Contains(except, file) })
	if p.CAKey != "" {
		paths = append(paths, p.CAKey)
	}
	const script = `for file; do [ -e "$file" ] || printf '%s\0' "$file"; done`
	missing, err := h.Run(ctx, host.Command{Script: script, Args: paths})
	if err != nil {
		return err
	}
	for _, file := range paths {
		if !slices.Contains(strings.Split(string(missing), "\x00"), file) {
			continue
		}
		if err := p.write(ctx, h, file); err != nil {
			return err
		}
	}
	return nil
}

func (p PKI) write(ctx context.Context, h host.Verified, file string) error {
	if key, ok := p.keys[file]; ok {
		return h.WriteFile(ctx, file, key, 0o600)
	}
	return h.WriteFile(ctx, file, p.certs[file], 0o644)
}
