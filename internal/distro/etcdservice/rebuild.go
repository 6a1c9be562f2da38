package etcdservice

import (
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	certutil "k8s.io/client-go/util/cert"

	"github.com/kubectlcp/kubectl-cp/internal/host"
)

var unitSetting = regexp.MustCompile(`(?m)^[ \t]*(ExecStart|User)=[ \t]*(.*?)[ \t\r]*$`)

// TemplateFromFiles is [NewMemberTemplate] for a member that is gone, from a backup of its files. The new member is
// alone in its cluster. Unless it is given a binary, it keeps the one that onto has.
func TemplateFromFiles(
	ctx context.Context, files map[string][]byte, envFile string, onto *host.Host, mapping HostMapping, keys KeySearch,
) (*MemberTemplate, error) {
	model := &Service{EnvFile: envFile, Env: ParseEnv(string(files[envFile]))}
	t := &MemberTemplate{
		Service: model.MapTo(mapping),
		Trusted: map[string][]byte{},
		PKI:     selectPKI(files, model.CAFiles()),
		model:   model,
		peer:    onto,
		units:   map[string][]byte{},
	}
	name := t.Service.Name()
	alone := name + "=" + strings.Join(t.Service.PeerURLs(), ","+name+"=")
	t.Service.Env = t.Service.Env.With("ETCD_INITIAL_CLUSTER", alone)
	if err := t.readUnits(files); err != nil {
		return nil, err
	}
	for _, file := range model.CAFiles() {
		if t.Trusted[file] = files[path.Clean(file)]; t.Trusted[file] == nil {
			return nil, fmt.Errorf("the backup lacks %s", file)
		}
	}
	for i, pair := range model.Pairs() {
		chain, err := certutil.ParseCertsPEM(files[path.Clean(pair.Cert)])
		if err != nil {
			return nil, fmt.Errorf("%s in the backup: %w", pair.Cert, err)
		}
		signer, found := authorityIn(files, t.Trusted[pair.CA], chain[0].CheckSignatureFrom)
		if !found {
			if signer, err = keys.find(ctx, chain[0], pair.CA, t.Trusted[pair.CA]); err != nil {
				return nil, err
			}
		}
		commonName := chain[0].Subject.CommonName
		if model.Env.Get("ETCD_PEER_CERT_ALLOWED_CN") == "" {
			commonName = mapping.replaceHostName(commonName)
		}
		own := pairTemplate{Pair: t.Service.Pairs()[i], model: chain[0], commonName: commonName, authority: signer}
		t.pairs = append(t.pairs, own)
	}
	return t, nil
}

func (t *MemberTemplate) readUnits(files map[string][]byte) error {
	// A drop-in overrides its unit, so it is read later.
	for _, file := range slices.SortedFunc(maps.Keys(files), func(a, b string) int {
		return cmp.Or(cmp.Compare(strings.Count(a, ".service.d/"), strings.Count(b, ".service.d/")), cmp.Compare(a, b))
	}) {
		if !strings.Contains(file, "/etcd.service") {
			continue
		}
		t.units[file] = files[file]
		for _, match := range unitSetting.FindAllStringSubmatch(string(files[file]), -1) {
			if match[1] == "User" {
				t.User = match[2]
			} else {
				t.Binary = match[2]
			}
		}
	}
	hasArguments := strings.ContainsAny(t.Binary, " \t")
	if !path.IsAbs(t.Binary) || hasArguments || !strings.HasPrefix(path.Base(t.Binary), "etcd") {
		return fmt.Errorf("etcd.service in the backup runs %q, and only a plain etcd binary with its settings in %s "+
			"can be set up on another host", t.Binary, t.model.EnvFile)
	}
	return nil
}

// authorityIn looks among the files for the key of a CA in the bundle that passes signed.
func authorityIn(files map[string][]byte, bundle []byte, signed func(*x509.Certificate) error) (authority, bool) {
	cas, _ := certutil.ParseCertsPEM(bundle)
	for _, data := range files {
		key := parseKey(data)
		for _, ca := range cas {
			if isKeyOf(key, ca) && signed(ca) == nil {
				return authority{cert: ca, key: key}, true
			}
		}
	}
	return authority{}, false
}
