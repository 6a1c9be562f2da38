// Package balancer holds what the load balancer drivers share.
package balancer

import (
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

// The kinds of monitor that can be set.
const (
	TCP   = "TCP"
	HTTPS = "HTTPS"
)

const maxRetries = 10

// ValidateMonitor refuses a monitor that cannot work. The balancers accept several of these,
// and would then take every apiserver down.
func ValidateMonitor(m cluster.Monitor) error {
	switch {
	case m.Type != TCP && m.Type != HTTPS:
		return fmt.Errorf("the monitor's type must be TCP or HTTPS, not %q", m.Type)
	case m.Timeout < time.Millisecond:
		return fmt.Errorf("the monitor's timeout (%s) must be at least 1ms", m.Timeout)
	case m.Timeout >= m.Delay:
		return fmt.Errorf("the monitor's timeout (%s) must be shorter than its delay (%s)", m.Timeout, m.Delay)
	case min(m.MaxRetries, m.MaxRetriesDown) < 1 || max(m.MaxRetries, m.MaxRetriesDown) > maxRetries:
		return fmt.Errorf("the monitor's retries (%d up, %d down) must be from 1 to %d",
			m.MaxRetries, m.MaxRetriesDown, maxRetries)
	case m.Type == TCP && (m.URLPath != "" || m.ExpectedCodes != ""):
		return errors.New("a TCP monitor has no URL path and no expected codes")
	case m.Type == TCP:
		return nil
	case !strings.HasPrefix(m.URLPath, "/") || strings.ContainsFunc(m.URLPath, isSpaceOrNotASCII):
		return fmt.Errorf("the monitor's URL path %q must start with a slash, and be printable ASCII without spaces",
			m.URLPath)
	}
	return validateCodes(m.ExpectedCodes)
}

func isSpaceOrNotASCII(r rune) bool { return r <= ' ' || r > '~' }

// validateCodes accepts what every driver does: a list or one range, never both.
func validateCodes(codes string) error {
	const code = `[1-5]\d\d`
	if !regexp.MustCompile(`^` + code + `(-` + code + `|(,` + code + `)*)$`).MatchString(codes) {
		return fmt.Errorf("the monitor's expected codes %q must look like 200, 200,204 or 200-299", codes)
	}
	low, high, isRange := strings.Cut(codes, "-")
	if isRange && low > high {
		return fmt.Errorf("the monitor's expected codes %q run backwards, so no answer would match", codes)
	}
	return nil
}

// ValidateWholeSeconds is ValidateMonitor for a balancer that does not support fractions of a second.
func ValidateWholeSeconds(m cluster.Monitor) error {
	if m.Delay%time.Second != 0 || m.Timeout%time.Second != 0 {
		return fmt.Errorf("the monitor's delay (%s) and timeout (%s) must be whole seconds", m.Delay, m.Timeout)
	}
	return ValidateMonitor(m)
}

// ValidateChange checks the arguments of Set. Names are left to each driver, since they matter
// only when a backend is added.
func ValidateChange(backend cluster.Backend, state lb.State) error {
	if state != lb.Up && state != lb.Down && state != lb.Closed && state != lb.Absent {
		return fmt.Errorf("%q is not a valid backend state", state)
	}
	return ValidateEndpoint(backend)
}

// ValidateEndpoint checks a backend's address and port.
func ValidateEndpoint(backend cluster.Backend) error {
	if backend.Port < 1 || backend.Port > 65535 {
		return fmt.Errorf("backend %q: %d is not a port", backend.Name, backend.Port)
	}
	isHostName := regexp.MustCompile(`^[[:alnum:]][[:alnum:]._-]{0,252}$`).MatchString(backend.Address)
	if !IsIP(backend.Address) && !isHostName {
		return fmt.Errorf("backend %q: %q is neither an IP address nor a host name", backend.Name, backend.Address)
	}
	return nil
}

// IsIP reports whether address is an IP address. One with a zone is not, since a zone is free text.
func IsIP(address string) bool {
	ip, err := netip.ParseAddr(address)
	return err == nil && ip.Zone() == ""
}

// SameAddress compares IP addresses by value, and host names without regard to case.
func SameAddress(a, b string) bool {
	x, errX := netip.ParseAddr(a)
	y, errY := netip.ParseAddr(b)
	if errX == nil && errY == nil {
		return x.Unmap() == y.Unmap()
	}
	return strings.EqualFold(a, b)
}

// SameEndpoint reports whether two backends have the same address and port.
func SameEndpoint(a, b cluster.Backend) bool {
	return a.Port == b.Port && SameAddress(a.Address, b.Address)
}
