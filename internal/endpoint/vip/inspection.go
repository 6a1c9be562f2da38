package vip

import (
	"context"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/host"
)

// inspection is the lines that inspectScript prints.
type inspection []string

func inspect(ctx context.Context, h Host) (inspection, error) {
	out, err := h.SSH.Run(ctx, host.Command{Script: inspectScript})
	return strings.Split(string(out), "\n"), err
}

func (in inspection) has(kind, value string) bool { return slices.Contains(in, kind+" "+value) }
func (in inspection) listens(port int) bool       { return in.has("port", strconv.Itoa(port)) }

// link is one address of an interface.
type link struct {
	name   string
	prefix netip.Prefix
}

func (in inspection) links() []link {
	var links []link
	for _, line := range in {
		words := strings.Fields(line)
		if len(words) != 3 || words[0] != "link" {
			continue
		}
		if prefix, err := netip.ParsePrefix(words[2]); err == nil {
			links = append(links, link{name: words[1], prefix: prefix})
		}
	}
	return links
}

// networkOf returns the network of one of the host's other addresses that contains an address, if there is one.
func (in inspection) networkOf(address string) netip.Prefix {
	wanted, _ := netip.ParseAddr(address)
	for _, l := range in.links() {
		if l.prefix.Addr() != wanted && l.prefix.Contains(wanted) {
			return l.prefix.Masked()
		}
	}
	return netip.Prefix{}
}
