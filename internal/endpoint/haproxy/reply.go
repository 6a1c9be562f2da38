package haproxy

import (
	"encoding/csv"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/endpoint/balancer"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// Bits of srv_admin_state and srv_check_state.
const (
	// adminFromFile only remembers that the file said "disabled". It stays set on a ready server.
	adminFromFile    = 0x04
	adminMaintenance = 0x01 | 0x02 | 0x20 | 0x40
	checkConfigured  = 0x02
)

// server is what the running process says about one server.
type server struct {
	name, address, hostName     string
	port, weight, connections   int
	adminState, checkState      int
	status, lastCheck, tracking string
}

type servers []server

func (list servers) named(name string) *server {
	i := slices.IndexFunc(list, func(s server) bool { return s.name == name })
	if i >= 0 {
		return &list[i]
	}
	return nil
}

func (s *server) hasAddress(address string) bool {
	return balancer.SameAddress(s.address, address) || s.hostName != "-" && balancer.SameAddress(s.hostName, address)
}

func (s *server) ready() bool { return s.adminState&^adminFromFile == 0 }

func (s *server) enabled() bool { return s.ready() && s.weight > 0 }

func (s *server) inMaintenance() bool { return s.adminState&adminMaintenance != 0 }

func (s *server) checked() bool { return s.checkState&checkConfigured != 0 }

// unreachable is true if the server is down because its checks cannot even connect.
func (s *server) unreachable() bool {
	return strings.HasPrefix(s.status, "DOWN") && strings.HasPrefix(strings.TrimPrefix(s.lastCheck, "* "), "L4")
}

// health does not trust UP alone: HAProxy assumes it at start and after maintenance.
func (s *server) health() cluster.State {
	status, _, _ := strings.Cut(s.status, " ")
	switch {
	case status == "DOWN":
		return cluster.Failed
	case status != "UP" && status != "DRAIN":
		return cluster.Unknown
	case s.tracking != "":
		return cluster.OK
	}
	switch strings.TrimPrefix(s.lastCheck, "* ") {
	case "L4OK", "L6OK", "L7OK", "L7OKC", "PROCOK":
		return cluster.OK
	case "", "INI", "UNK":
		return cluster.Unknown
	}
	return cluster.Failed
}

// fullyUp is true once all of the required checks have passed. One that shows a count may only be presumed up.
func (s *server) fullyUp() bool { return s.health() == cluster.OK && !strings.Contains(s.status, "/") }

func (s *server) backend() cluster.Backend {
	return cluster.Backend{
		Name: s.name, Address: s.address, Port: s.port,
		Enabled: s.enabled(), Health: s.health(), Connections: new(s.connections),
	}
}

// parseServers reads the replies to "show servers state" and "show stat", one after the other.
// It takes both, since a drained server that fails its checks is plain DOWN in the second.
func parseServers(reply string) (servers, error) {
	states, stats, _ := strings.Cut(reply, "\n\n")
	states, known := strings.CutPrefix(states, "1\n")
	if !known {
		return nil, fmt.Errorf("show servers state: %q", firstLine(reply))
	}
	stateRows, err := parseTable(states, ' ',
		"srv_name", "srv_addr", "srv_fqdn", "srv_port", "srv_uweight", "srv_admin_state", "srv_check_state")
	if err != nil {
		return nil, fmt.Errorf("show servers state: %w", err)
	}
	statRows, err := parseTable(stats, ',', "svname", "status", "check_status", "tracked", "scur")
	if err != nil {
		return nil, fmt.Errorf("show stat: %w", err)
	}
	var list servers
	var problems []error
	number := func(text string) int {
		n, err := strconv.Atoi(text)
		problems = append(problems, err)
		return n
	}
	for _, row := range stateRows {
		s := server{
			name: row[0], address: row[1], hostName: row[2],
			port: number(row[3]), weight: number(row[4]), adminState: number(row[5]), checkState: number(row[6]),
		}
		if s.address == "-" {
			s.address = s.hostName
		}
		i := slices.IndexFunc(statRows, func(row []string) bool { return row[0] == s.name })
		if i < 0 {
			return nil, fmt.Errorf("show stat: server %q is missing", s.name)
		}
		s.status = statRows[i][1]
		s.lastCheck = statRows[i][2]
		s.tracking = statRows[i][3]
		s.connections = number(statRows[i][4])
		list = append(list, s)
	}
	return list, errors.Join(problems...)
}

// parseTable returns the named columns, which releases keep adding to, of a table with a "# " header.
func parseTable(text string, separator rune, columns ...string) ([][]string, error) {
	text, hasHeader := strings.CutPrefix(text, "# ")
	if !hasHeader {
		return nil, fmt.Errorf("%q", firstLine(text))
	}
	reader := csv.NewReader(strings.NewReader(text))
	reader.Comma = separator
	reader.FieldsPerRecord = -1
	reader.LazyQuotes = true
	records, err := reader.ReadAll()
	if err != nil || len(records) == 0 {
		return nil, errors.New("the reply is not a table")
	}
	rows := make([][]string, len(records)-1)
	for _, column := range columns {
		at := slices.Index(records[0], column)
		for i, record := range records[1:] {
			if at < 0 || at >= len(record) {
				return nil, fmt.Errorf("the reply lacks the column %s", column)
			}
			rows[i] = append(rows[i], record[at])
		}
	}
	return rows, nil
}

func firstLine(text string) string {
	text, _, _ = strings.Cut(strings.TrimSpace(text), "\n")
	return text[:min(len(text), 200)]
}
