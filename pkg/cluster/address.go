package cluster

import (
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// PointsAt reports whether the host part of any of the URLs is one of the addresses.
// It compares whole, parsed addresses: 10.0.0.2 is not 10.0.0.21.
func PointsAt(urls, addresses []string) bool {
	for _, raw := range urls {
		u, err := url.Parse(raw)
		if err != nil || u.Hostname() == "" {
			continue
		}
		host := canonical(u.Hostname())
		if slices.ContainsFunc(addresses, func(address string) bool { return canonical(address) == host }) {
			return true
		}
	}
	return false
}

func canonical(host string) string {
	if ip, err := netip.ParseAddr(host); err == nil {
		return ip.Unmap().String()
	}
	return strings.ToLower(strings.TrimSuffix(host, "."))
}

// IsLoopback reports whether a URL points at the host that uses it.
func IsLoopback(url string) bool {
	return PointsAt([]string{url}, []string{"localhost", "127.0.0.1", "::1"})
}
