package preflight

import (
	"context"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/distro/etcdservice"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
)

// noteLeavingMember says in the plan what becomes of a leaving host's timers, and of the CA's key.
func (c *checker) noteLeavingMember(ctx context.Context, t plan.Target) error {
	for _, leaver := range c.Members(t) {
		timers, err := etcdservice.ReadTimers(ctx, leaver.Host.Host, leaver.Service)
		if err != nil {
			return err
		}
		for _, timer := range timers {
			c.note("%s is disabled on %s. Any backups that it has made stay there, and hold every Secret.",
				timer.Name, t.Name)
		}
		staying := c.Members(c.Targets.Staying...)
		unique, err := leaver.FindUnique(ctx, staying)
		if err != nil {
			return err
		}
		var things []string
		if unique.PKI.CAKey != "" {
			things = append(things, "the key of etcd's CA")
		}
		for _, timer := range unique.Timers {
			things = append(things, timer.Name)
		}
		switch {
		case len(things) == 0:
		case len(staying) == 0 && len(c.Targets.Joining) == 0:
			c.fail("layout", t.Name, "List a member that stays in the inventory.",
				"it has %s, and no member that stays can be reached to take over", strings.Join(things, " and "))
		default:
			c.note("The members that stay get %s from %s.", strings.Join(things, " and "), t.Name)
		}
	}
	return nil
}

// noteNewMember says in the plan what the target gets besides its own member.
func (c *checker) noteNewMember(t plan.Target, template *etcdservice.MemberTemplate, peer plan.Target) {
	if template.PKI.CAKey != "" {
		c.note("%s gets the certificate directory of %s, with the CA's key, and its peers get its certificates.",
			t.Name, peer.Name)
	}
	for _, timer := range template.Timers {
		c.note("%s gets %s from %s: %s.", t.Name, timer.Name, peer.Name,
			strings.Join(slices.Sorted(slices.Values(timer.Paths())), ", "))
	}
}
