package etcdservice

import (
	"context"
	_ "embed" // For the script.
	"path"
	"slices"

	"github.com/kubectlcp/kubectl-cp/internal/host"
)

//go:embed uninstall.sh
var uninstallScript string

// Member is a service on its host.
type Member struct {
	*Service
	Host host.Verified
}

// Unique is what only a leaving member has, and what the cluster would therefore lose with it.
type Unique struct {
	// PKI has a CAKey if the members that stay lack it.
	PKI    PKI
	Timers []Timer
}

// FindUnique compares a leaving member with those that stay. It changes nothing.
func (m Member) FindUnique(ctx context.Context, staying []Member) (Unique, error) {
	pki, err := ReadPKI(ctx, m.Host.Host, m.Service)
	if err != nil {
		return Unique{}, err
	}
	timers, err := ReadTimers(ctx, m.Host.Host, m.Service)
	if err != nil {
		return Unique{}, err
	}
	for _, other := range staying {
		otherPKI, err := ReadPKI(ctx, other.Host.Host, other.Service)
		if err != nil {
			return Unique{}, err
		}
		if otherPKI.CAKey != "" {
			pki = PKI{}
		}
		otherTimers, err := ReadTimers(ctx, other.Host.Host, other.Service)
		if err != nil {
			return Unique{}, err
		}
		for _, timer := range otherTimers {
			timers = slices.DeleteFunc(timers, func(own Timer) bool { return own.Name == timer.Name })
		}
	}
	if pki.CAKey == "" {
		pki = PKI{}
	}
	return Unique{PKI: pki, Timers: timers}, nil
}

// CopyUnique gives the members that stay what only this one has.
func (m Member) CopyUnique(ctx context.Context, unique Unique, staying []Member) error {
	for _, other := range staying {
		if unique.PKI.CAKey != "" {
			if err := unique.PKI.CopyTo(ctx, other.Host, m.OwnFiles()); err != nil {
				return err
			}
		}
		for _, timer := range unique.Timers {
			if err := timer.Install(ctx, other.Host, m.Service, other.Service); err != nil {
				return err
			}
		}
	}
	return nil
}

// NodeFiles are where Kubespray and KubeKey v3 keep the client pair that they give the apiserver of that host.
func (m Member) NodeFiles(host string) []string {
	var files []string
	for _, ca := range m.CAFiles() {
		stem := path.Join(path.Dir(ca), "node-"+host)
		files = append(files, stem+".pem", stem+"-key.pem")
	}
	return files
}

// Uninstall stops and disables a removed member and its timers. It deletes its data, and the keys and
// certificates of etcd's CA, except those in keep and those that a control plane on the host uses.
// If keepDataAs is set, the data stays in its directory under that name.
func (m Member) Uninstall(ctx context.Context, keep []string, keepDataAs string) error {
	pki, err := ReadPKI(ctx, m.Host.Host, m.Service)
	if err != nil {
		return err
	}
	files := pki.Paths()
	for _, pair := range m.Pairs() { // They may come from an intermediate CA.
		files = append(files, pair.Key, pair.Cert)
	}
	files = slices.DeleteFunc(files, func(file string) bool { return slices.Contains(keep, file) })
	args := append([]string{m.DataDir(), m.Env.Get("ETCD_WAL_DIR"), keepDataAs, m.EnvFile}, files...)
	_, err = m.Host.Change(ctx, host.Command{Script: uninstallScript, Args: args})
	return err
}
