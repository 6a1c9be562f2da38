package action

import (
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/inspect"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

func TestARecordCannotChooseWhatAHostGets(t *testing.T) {
	flags := []cluster.Flag{{Name: "audit-log-path", Values: []string{"/var/log/audit/api.log"}}}
	given := Maintenance{
		Changes: []cluster.ComponentChange{{Component: kube.APIServer, Flags: flags}},
		Files:   map[string][]byte{"/etc/policy": []byte("rules")},
	}
	for name, c := range map[string]struct {
		component, mount, content string
		flags                     []cluster.Flag
		allowed                   bool
	}{
		"the same":            {kube.APIServer, "/etc/policy", "rules", flags, true},
		"the log's directory": {kube.APIServer, "/var/log/audit", "rules", flags, true},
		"another component":   {kube.Scheduler, "/etc/policy", "rules", flags, false},
		"another flag":        {kube.APIServer, "/etc/policy", "rules", []cluster.Flag{{Name: "v"}}, false},
		"another mount":       {kube.APIServer, "/root", "rules", flags, false},
		"another content":     {kube.APIServer, "/etc/policy", "other rules", flags, false},
	} {
		recorded := cluster.ComponentChange{Component: c.component, Flags: c.flags}
		recorded.Mounts = []cluster.Mount{{Path: c.mount}}
		err := given.authorize(recorded, map[string]string{"/etc/policy": inspect.Digest([]byte(c.content))})
		if (err == nil) != c.allowed {
			t.Errorf("%s: %v", name, err)
		}
	}
}
