package rollout

import (
	"fmt"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// expire judges a machine by its policy alone.
func (d decider) expire(c *candidate) {
	m := c.machine
	switch named := len(d.Nodes) > 0; {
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
		c.Action, c.Reason, c.InvalidPolicy = Skip, err.Error(), true
		return
	}
	var byCertificates time.Time
	if c.Reason = "no maximum age"; maxAge > 0 && m.Created.IsZero() {
		c.Reason = "its age is unknown without its Node"
	} else if maxAge > 0 {
		c.Expires, c.Reason = m.RunningSince().Add(maxAge), "maximum age "+FormatAge(maxAge)
	}
	byAge := c.Expires
	if d.CertsWithin > 0 && c.ControlPlane && !m.CertificatesExpire.IsZero() {
		if byCertificates = m.CertificatesExpire.Add(-d.CertsWithin); byAge.IsZero() || byCertificates.Before(byAge) {
			c.Expires, c.Reason = byCertificates, "certificates expire on "+m.CertificatesExpire.UTC().Format(time.DateOnly)
		}
	}
	reached := func(t time.Time) bool { return !t.IsZero() && !d.now.Before(t.Add(-d.LeadTime)) }
	switch c.certificatesDue = reached(byCertificates) || m.Renewing; {
	case !reached(c.Expires) && !m.Renewing:
	case m.Renewing:
		c.Action, c.Reason = Renew, "its renewal was interrupted"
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
	m, source := c.machine, "--max-age"
	if age = d.MaxAge; m.MaxAgeFrom != "" {
		source = MaxAgeAnnotation + " on " + m.MaxAgeFrom
		if age, err = ParseAge(m.MaxAge); err != nil {
			return 0, fmt.Errorf("%s: %w", source, err)
		}
	}
	if err := d.CheckAge(age); err != nil {
		return 0, fmt.Errorf("%s: %w", source, err)
	}
	// A host's certificates are younger than the host, so its age tells nothing of their life.
	life := m.CertificatesExpire.Sub(m.RunningSince())
	if d.CertsWithin > 0 && c.group.Kind == cluster.KindControlPlane && !m.CertificatesExpire.IsZero() && life-d.CertsWithin-d.LeadTime < MinimumLifetime && !d.AllowShort {
		return 0, fmt.Errorf("--certs-within: its certificates are valid for %s, so a new Machine would be due as well", FormatAge(life))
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
	return fmt.Errorf("%s is under %s, and would roll for ever; --allow-short-max-age accepts it", text, FormatAge(MinimumLifetime))
}
