package preflight

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"

	"github.com/kubectlcp/kubectl-cp/internal/distro/etcdservice"
	"github.com/kubectlcp/kubectl-cp/internal/inspect"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
)

// Etcd checks the hosts that join and leave an external etcd.
func Etcd(ctx context.Context, in inspect.Inspector) (Result, error) {
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	c := newChecker(in)
	if len(c.Targets.Staying)+len(c.Targets.Joining) > 1 {
		c.checkForceNewCluster()
	}
	clientURLs := make([]string, len(c.Targets.Joining))
	var all sync.WaitGroup
	for i := range c.Targets.Joining {
		all.Go(func() { clientURLs[i] = c.checkNewMember(ctx, &c.Targets.Joining[i]) })
	}
	all.Wait()
	slices.Sort(c.notes)
	c.checkEtcdOverrides(true)
	for _, t := range c.Targets.Leaving {
		err := c.noteLeavingMember(ctx, t)
		if err != nil {
			c.fail("ssh", t.Name, "Run it again.", "could not inspect the hosts: %v", err)
		}
	}
	c.noteWorkerProxies(ctx)
	result := c.result()
	result.ClientURLs = clientURLs
	return result, c.verdict()
}

func (c *checker) checkForceNewCluster() {
	for _, t := range c.Readable(c.Targets.Staying) {
		service := c.Clients.Facts(t.Name).Etcd
		if service == nil {
			continue
		}
		forced, _ := strconv.ParseBool(service.Env.Get("ETCD_FORCE_NEW_CLUSTER"))
		if forced {
			c.fail("force-new-cluster", t.Name, "Delete that line; no restart is needed.",
				"%s sets ETCD_FORCE_NEW_CLUSTER, so its next restart would remove the other members", service.EnvFile)
		}
	}
}

// checkTrustedCAs looks for the CA of another etcd, on which another role of the host may depend.
func (c *checker) checkTrustedCAs(ctx context.Context, t *plan.Target, trusted map[string][]byte) {
	for file, content := range trusted {
		present, err := c.SSH(*t).ReadFile(ctx, file)
		if err != nil || bytes.Equal(bytes.TrimSpace(present), bytes.TrimSpace(content)) {
			continue
		}
		t.StaleFiles = append(t.StaleFiles, file)
		if !c.MoveStaleFiles {
			c.fail("leftovers", t.Name, "If it is of no use, add --set-aside-leftovers.",
				"%s is the CA of another etcd", file)
		}
	}
}

func (c *checker) checkNewMember(ctx context.Context, t *plan.Target) (clientURL string) {
	template, peer, err := c.MemberTemplate(ctx, *t)
	if err != nil {
		hint := "Fix that, or add the member by hand."
		if errors.Is(err, etcdservice.ErrNoCAKey) {
			hint = "KubeKey v4 keeps it only in its work directory, on the machine that ran kk. " +
				"Name that directory with --etcd-ca-dir."
		}
		c.fail("layout", t.Name, hint, "%v", err)
		return ""
	}
	c.noteNewMember(*t, template, peer)
	service := template.Service
	listens := slices.Concat(service.PeerURLs(), service.ClientURLs())
	t.PeerURLs, t.Address = service.PeerURLs(), hostOf(hostPorts(service.PeerURLs())[0])
	stale := slices.Concat(service.DataDirs(), service.OwnFiles())
	found, err := inspect.Ask(ctx, c.SSH(*t),
		append(inspect.Questions("holds", stale...), "ports", "user="+template.User)...)
	if err != nil {
		c.fail("ssh", t.Name, "Run it again.", "could not inspect the host: %v", err)
		return ""
	}
	c.checkStaleFiles(t, found, stale)
	for _, address := range hostPorts(listens) {
		c.checkPorts(*t, found, portOf(address))
	}
	if template.User != "" && found.One("user="+template.User) == "" {
		c.fail("user", t.Name, "Create that user there.",
			"it has no user %s, who runs etcd on %s", template.User, peer.Name)
	}
	c.checkTrustedCAs(ctx, t, template.Trusted)
	c.checkPeering(ctx, *t, service.PeerURLs())
	for _, node := range c.Snapshot.Nodes {
		for _, from := range c.Readable([]plan.Target{plan.Bind(c.Snapshot, node.Name)}) {
			c.checkRoute(ctx, t.Name, from, hostPorts(service.ClientURLs())[0], false)
		}
	}
	c.checkClock(ctx, *t, peer)
	return service.ClientURLs()[0]
}
