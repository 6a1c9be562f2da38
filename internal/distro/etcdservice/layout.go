package etcdservice

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// HostMapping says how a new host differs from the member that it is to resemble.
type HostMapping struct {
	// PeerNames are the names that the member's host goes by, and Name is the new host's.
	PeerNames []string
	Name      string
	// Addresses gives the new host's counterpart of each address in the member's URLs.
	// A URL whose address has none is left out.
	Addresses map[string]string
	// Taken are the names of the cluster's members.
	Taken []string
}

// urlKeys are the variables that hold URLs of the member itself.
func urlKeys() []string {
	return []string{
		"ETCD_ADVERTISE_CLIENT_URLS", "ETCD_INITIAL_ADVERTISE_PEER_URLS",
		"ETCD_LISTEN_CLIENT_URLS", "ETCD_LISTEN_CLIENT_HTTP_URLS", "ETCD_LISTEN_PEER_URLS", "ETCD_LISTEN_METRICS_URLS",
	}
}

// Addresses returns the addresses in the member's own URLs, other than loopback and the unspecified address.
func (s *Service) Addresses() []string {
	var addresses []string
	for _, key := range urlKeys() {
		for _, raw := range s.Env.List(key) {
			u, err := url.Parse(raw)
			if err == nil && !isLoopbackOrAny(raw) && !slices.Contains(addresses, u.Hostname()) {
				addresses = append(addresses, u.Hostname())
			}
		}
	}
	return addresses
}

func isLoopbackOrAny(url string) bool {
	return cluster.IsLoopback(url) || cluster.PointsAt([]string{url}, []string{"0.0.0.0", "::"})
}

// MapTo returns the service that a new host gets.
func (s *Service) MapTo(m HostMapping) *Service {
	own := s.Addresses()
	env := s.Env.Map(func(key, value string) string {
		switch {
		case key == "ETCD_NAME":
			return m.memberName(value)
		case slices.Contains(urlKeys(), key), key == "ETCDCTL_ENDPOINTS":
			return m.urls(value, own)
		case path.IsAbs(value) && strings.HasSuffix(key, "_DIR"):
			// A data directory keeps its name, which is "etcd" whether or not a host is called that too.
			return path.Clean(value)
		case path.IsAbs(value):
			return path.Join(path.Dir(value), m.replaceHostName(path.Base(value)))
		}
		return value
	})
	// A member that joins must never bootstrap a cluster, even if it loses its data.
	env = env.Without("ETCD_FORCE_NEW_CLUSTER").Without("ETCD_DISCOVERY").Without("ETCD_DISCOVERY_SRV")
	env = env.With("ETCD_INITIAL_CLUSTER_STATE", "existing")
	return &Service{EnvFile: s.EnvFile, Env: env}
}

// replaceHostName puts the new host's name where text last has the peer's as a whole word.
func (m HostMapping) replaceHostName(text string) string {
	for _, name := range m.PeerNames {
		word := regexp.MustCompile(`(^|[^[:alnum:]])` + regexp.QuoteMeta(name) + `($|[^[:alnum:]])`)
		at := word.FindAllStringSubmatchIndex(text, -1)
		if name != "" && at != nil {
			last := at[len(at)-1]
			return text[:last[3]] + m.Name + text[last[4]:]
		}
	}
	return text
}

// memberName follows the peer's pattern: the host's name, with or without a prefix, or a number.
func (m HostMapping) memberName(peer string) string {
	isFree := func(name string) bool { return !slices.Contains(m.Taken, name) }
	name := m.replaceHostName(peer)
	if name != peer && isFree(name) {
		return name
	}
	stem := strings.TrimRight(peer, "0123456789")
	if stem == peer {
		if isFree(m.Name) {
			return m.Name
		}
		stem = m.Name + "-"
	}
	for n := 1; ; n++ {
		name = stem + strconv.Itoa(n)
		if isFree(name) {
			return name
		}
	}
}

func (m HostMapping) urls(list string, own []string) string {
	var mapped []string
	for raw := range strings.SplitSeq(list, ",") {
		u, err := url.Parse(strings.TrimSpace(raw))
		switch {
		case err != nil || !slices.Contains(own, u.Hostname()):
			mapped = append(mapped, raw)
		case m.Addresses[u.Hostname()] != "":
			u.Host = strings.TrimSuffix(net.JoinHostPort(m.Addresses[u.Hostname()], u.Port()), ":")
			mapped = append(mapped, u.String())
		}
	}
	return strings.Join(mapped, ",")
}

// Pair is the paths of a certificate, its key, and the CA that is trusted for it.
type Pair struct{ Cert, Key, CA string }

// Pairs returns the service's certificates, each once.
func (s *Service) Pairs() []Pair {
	get := s.Env.Get
	ca, cert, key := s.ClientFiles()
	var pairs []Pair
	for _, pair := range []Pair{
		{get("ETCD_CERT_FILE"), get("ETCD_KEY_FILE"), cmp.Or(get("ETCD_TRUSTED_CA_FILE"), ca)},
		{get("ETCD_PEER_CERT_FILE"), get("ETCD_PEER_KEY_FILE"), get("ETCD_PEER_TRUSTED_CA_FILE")},
		{get("ETCD_CLIENT_CERT_FILE"), get("ETCD_CLIENT_KEY_FILE"), get("ETCD_TRUSTED_CA_FILE")},
		{get("ETCD_PEER_CLIENT_CERT_FILE"), get("ETCD_PEER_CLIENT_KEY_FILE"), get("ETCD_PEER_TRUSTED_CA_FILE")},
		{cert, key, ca},
	} {
		if pair.Cert != "" && !slices.ContainsFunc(pairs, func(p Pair) bool { return p.Cert == pair.Cert }) {
			pairs = append(pairs, pair)
		}
	}
	return pairs
}

// CAFiles returns the paths of the authorities that it trusts, each once.
func (s *Service) CAFiles() []string {
	ca, _, _ := s.ClientFiles()
	files := []string{s.Env.Get("ETCD_TRUSTED_CA_FILE"), s.Env.Get("ETCD_PEER_TRUSTED_CA_FILE"), ca}
	slices.Sort(files)
	return slices.DeleteFunc(slices.Compact(files), func(file string) bool { return file == "" })
}

// DataDirs returns the directories that hold its data.
func (s *Service) DataDirs() []string {
	dirs := []string{s.DataDir(), s.Env.Get("ETCD_WAL_DIR")}
	return slices.DeleteFunc(dirs, func(dir string) bool { return dir == "" })
}

// OwnFiles returns the files that give a host the identity of this member.
func (s *Service) OwnFiles() []string {
	var files []string
	for _, pair := range s.Pairs() {
		files = append(files, pair.Cert, pair.Key)
	}
	return append(files, s.EnvFile) // It is last because the others are found through it.
}

// initialCluster is the list that a new member must be started with. Its own entry has no name yet.
func initialCluster(members []cluster.Member, self cluster.ID, name string) string {
	var entries []string
	for _, member := range members {
		if member.ID == self {
			member.Name = name
		}
		for _, url := range member.PeerURLs {
			entries = append(entries, fmt.Sprintf("%s=%s", cmp.Or(member.Name, member.ID.String()), url))
		}
	}
	return strings.Join(entries, ",")
}
