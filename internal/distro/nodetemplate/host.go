package nodetemplate

import (
	"math/bits"
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

// Host is the name and addresses by which one machine's configuration differs from another's.
type Host struct {
	Name string
	// Address is the one that its apiserver advertises. Addresses holds all that it has.
	Address   string
	Addresses []string
}

// Counterpart returns the host's address in the network that is closest to that of address.
// It returns "" if the host has no address of that IP family.
func (h Host) Counterpart(address string) string {
	wanted, err := netip.ParseAddr(address)
	if err != nil {
		return ""
	}
	best, bestLength := "", -1
	for _, candidate := range slices.Concat([]string{h.Address}, h.Addresses) {
		own, err := netip.ParseAddr(candidate)
		if err != nil || own.Is4() != wanted.Is4() {
			continue
		}
		length := commonPrefixLength(own, wanted)
		if length > bestLength {
			best, bestLength = candidate, length
		}
	}
	return best
}

func commonPrefixLength(a, b netip.Addr) int {
	first, second := a.AsSlice(), b.AsSlice()
	for i := range first {
		if first[i] != second[i] {
			return 8*i + bits.LeadingZeros8(first[i]^second[i])
		}
	}
	return 8 * len(first)
}

// addressPattern matches whole addresses, so that 10.0.0.2 is never found inside 10.0.0.21.
var addressPattern = regexp.MustCompile(`[0-9]+(\.[0-9]+){3}|[0-9a-fA-F]*(:[0-9a-fA-F]*){2,}`)

// MapAddresses puts the addresses of another host where text has those of this one.
func (h Host) MapAddresses(text string, to Host) string {
	return addressPattern.ReplaceAllStringFunc(text, func(address string) string {
		switch {
		case address == h.Address:
			return to.Address
		case slices.Contains(h.Addresses, address) && to.Counterpart(address) != "":
			return to.Counterpart(address)
		}
		return address
	})
}

// mapIdentity is [Host.MapAddresses] for the host's name too, wherever that stands as a whole word.
func (h Host) mapIdentity(text string, to Host) string {
	var mapped strings.Builder
	rest := h.MapAddresses(text, to)
	for {
		before, after, found := strings.Cut(rest, h.Name)
		mapped.WriteString(before)
		if !found {
			return mapped.String()
		}
		startsWord := before == "" || !isAlphanumeric(before[len(before)-1])
		endsWord := after == "" || !isAlphanumeric(after[0])
		if startsWord && endsWord {
			mapped.WriteString(to.Name)
		} else {
			mapped.WriteString(h.Name)
		}
		rest = after
	}
}

func isAlphanumeric(c byte) bool {
	return '0' <= c && c <= '9' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z'
}

// mapStrings replaces every string value in a decoded YAML document.
func mapStrings(value any, replace func(string) string) any {
	switch value := value.(type) {
	case string:
		return replace(value)
	case []any:
		for i := range value {
			value[i] = mapStrings(value[i], replace)
		}
	case map[string]any:
		for key := range value {
			value[key] = mapStrings(value[key], replace)
		}
	}
	return value
}
