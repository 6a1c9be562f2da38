package inspect

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/backup"
	"github.com/kubectlcp/kubectl-cp/internal/distro/hostfiles"
	"github.com/kubectlcp/kubectl-cp/internal/retry"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/backuptest"
)

func TestWhichHostsABackupTakes(t *testing.T) {
	ours := backuptest.Node(t, "")
	read := func(name string, files map[string]string, without string) hostRead {
		files = maps.Clone(files)
		delete(files, "/etc/kubernetes/"+without)
		c := hostfiles.New(name, hostfiles.Root(backuptest.Root(t, files)))
		return hostRead{Collection: c, err: c.AddControlPlane(t.Context())}
	}
	silent := hostRead{Collection: hostfiles.New("cp9", nil), err: errors.New("timeout")}
	member := hostRead{Collection: &hostfiles.Collection{Host: backup.Host{Name: "e1", EtcdEnvFile: "/etc/etcd.env"}}}
	external := read("cp1", ours, "manifests/etcd.yaml")
	for want, hosts := range map[string][]hostRead{
		"cp2 cp1 []": {read("cp1", ours, ""), read("cp2", ours, "")},
		"cp1 cp2 []": {read("cp1", ours, ""), read("cp2", ours, "pki/ca.key")},
		"cp3 cp2 []": {read("cp2", ours, "pki/sa.key"), read("cp3", ours, "")},

		"cp2 [cp3 is left out, since its CA is not": {read("cp3", backuptest.Node(t, ""), ""), read("cp2", ours, "")},
		"cp1 [the files of cp9 could not be read":   {silent, read("cp1", ours, "")},
		"cp1 [etcd is external, and its hosts'":     {external},
		"cp1 e1 [the key of etcd's CA is on none":   {member, external},

		"for good: cp2 lacks /etc/kubernetes/pki/sa.key": {read("cp2", ours, "pki/sa.key")},
		"for now: cp9: timeout":                          {silent},
	} {
		m, got := &backup.Manifest{}, ""
		err := addHosts(m, hosts, "cp2")
		for _, h := range m.Hosts {
			got += h.Name + " "
		}
		got += fmt.Sprint(m.Warnings)
		if err != nil {
			_, cause, _ := strings.Cut(err.Error(), ": ")
			got = map[bool]string{true: "for good: ", false: "for now: "}[retry.IsPermanent(err)] + cause
		}
		if !strings.HasPrefix(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
