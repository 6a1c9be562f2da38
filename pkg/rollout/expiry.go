package rollout

import (
	"fmt"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// expire decides by the policy alone whether a machine is due.
func (d decider) expire(c *candidate) {
	m := c.machine
	named := len(d.Nodes) > 0
	switch {
	case named && !d.names(m):
		c.Reason = "not named"
		return
	case m.Deleting:
		c.Reason = "it is being deleted"
		return
	case named:
		c.Action, c.Reason = Replace, "named"
		return
	case strings.EqualFold(strings.TrimSpace(m.MaxAge), Never):
		c.Reason = "opted out on " + m.MaxAgeFrom
		return
	}
	maxAge, err := d.maxAge(c)
	if err != nil {
		c.Action = Skip
		c.Reason = err.Error()
		c.InvalidPolicy = true
		return
	}
	d.applyExpiry(c, maxAge)
}

// applyExpiry sets when the machine expires, by age or by its certificates, and the action if it is due.
func (d decider) applyExpiry(c *candidate, maxAge time.Duration) {
	m := c.machine
	var byAge, byCertificates time.Time
	switch {
	case maxAge <= 0:
		c.Reason = "no maximum age"
	case m.Created.IsZero():
		c.Reason = "its age is unknown without its Node"
	default:
		byAge = m.RunningSince().Add(maxAge)
		c.Reason = "maximum age " + FormatAge(maxAge)
	}
	c.Expires = byAge
	if d.CertsWithin > 0 && c.ControlPlane && !m.CertificatesExpire.IsZero() {
		byCertificates = m.CertificatesExpire.Add(-d.CertsWithin)
		if byAge.IsZero() || byCertificates.Before(byAge) {
			c.Expires = byCertificates
			c.Reason = "certificates expire on " + m.CertificatesExpire.UTC().Format(time.DateOnly)
		}
	}
	reached := func(t time.Time) bool { return !t.IsZero() && !d.now.Before(t.Add(-d.LeadTime)) }
	c.certificatesDue = reached(byCertificates) || m.Renewing
	switch {
	case m.Renewing:
		c.Action, c.Reason = Renew, "its renewal was interrupted"
	case !reached(c.Expires):
	case c.group.Kind == cluster.KindHosts && !reached(byAge):
		c.Action = Renew
	case !d.Started.IsZero() && m.Created.After(d.Started):
		c.Reason = "created during this run"
	default:
		c.Action = Replace
	}
}

// maxAge returns the nearest policy's, or 0.
func (d decider) maxAge(c *candidate) (age time.Duration, err error) {
	m := c.machine
	source := "--max-age"
	age = d.MaxAge
	if m.MaxAgeFrom != "" {
		source = MaxAgeAnnotation + " on " + m.MaxAgeFrom
		if age, err = ParseAge(m.MaxAge); err != nil {
			return 0, fmt.Errorf("%s: %w", source, err)
		}
	}
	if err := d.CheckAge(age); err != nil {
		return 0, fmt.Errorf("%s: %w", source, err)
	}
	// A host's certificates are younger than the host, so its age tells nothing of their life.
	lifetime := m.CertificatesExpire.Sub(m.RunningSince())
	byCertificates := d.CertsWithin > 0 && c.group.Kind == cluster.KindControlPlane && !m.CertificatesExpire.IsZero()
	if byCertificates && lifetime-d.CertsWithin-d.LeadTime < MinimumLifetime && !d.AllowShort {
		return 0, fmt.Errorf("--certs-within: its certificates are valid for %s, so a new Machine would be due as well",
			FormatAge(lifetime))
	}
	return age, nil
}

// CheckAge refuses a maximum age under which machines would be replaced without end.
func (p Policy) CheckAge(age time.Duration) error {
	if age == 0 || p.AllowShort || age-p.LeadTime >= MinimumLifetime {
		return nil
	}
	text := FormatAge(age)
	if p.LeadTime > 0 {
		text += " less a lead time of " + FormatAge(p.LeadTime)
	}
	return fmt.Errorf("%s is under %s, and would roll for ever; --allow-short-max-age accepts it", text,
		FormatAge(MinimumLifetime))
}
