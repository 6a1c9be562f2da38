package scale

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// candidate is a host that could leave.
type candidate struct {
	name, zone string
	created    time.Time
	unhealthy  bool
}

func (d *decider) nodeCandidates() []candidate {
	var all []candidate
	for _, node := range d.Nodes {
		all = append(all, candidate{
			name:      node.Name,
			zone:      node.Zone,
			created:   node.Created,
			unhealthy: d.isUnhealthy(node.Name),
		})
	}
	return all
}

// choose picks n of all: first the named, then the unhealthy if asked for, then by order.
// Those that are unhealthy come first in the result, since they must leave first.
func choose(all []candidate, n int, named []string, preferUnhealthy bool, order Order) (leaving, staying []candidate) {
	staying = slices.Clone(all)
	slices.SortStableFunc(staying, func(a, b candidate) int {
		return cmp.Or(a.created.Compare(b.created), cmp.Compare(a.name, b.name))
	})
	for len(leaving) < n {
		next := slices.IndexFunc(staying, func(c candidate) bool { return slices.Contains(named, c.name) })
		if next < 0 && preferUnhealthy {
			next = slices.IndexFunc(staying, func(c candidate) bool { return c.unhealthy })
		}
		if next < 0 && order == Balanced {
			sizes, largest := zoneSizes(staying)
			next = slices.IndexFunc(staying, func(c candidate) bool { return sizes[c.zone] == largest })
		}
		next = max(next, 0)
		leaving = append(leaving, staying[next])
		staying = slices.Delete(staying, next, next+1)
	}
	var first, rest []candidate
	for _, c := range leaving {
		if c.unhealthy {
			first = append(first, c)
		} else {
			rest = append(rest, c)
		}
	}
	return append(first, rest...), staying
}

func zoneSizes(nodes []candidate) (sizes map[string]int, largest int) {
	sizes = map[string]int{}
	for _, node := range nodes {
		sizes[node.zone]++
		largest = max(largest, sizes[node.zone])
	}
	return sizes, largest
}

// pick fills in Leaving and Staying, and adds a note if another order would balance the zones better.
func (d *decider) pick(decision *Decision, all []candidate, n int, named []string) {
	leaving, staying := choose(all, n, named, d.request.PreferUnhealthy, d.request.Order)
	for _, c := range leaving {
		decision.Leaving = append(decision.Leaving, c.name)
		if c.unhealthy {
			decision.Unhealthy = append(decision.Unhealthy, c.name)
		}
	}
	var zones []string
	for _, c := range staying {
		decision.Staying = append(decision.Staying, c.name)
		zones = append(zones, cmp.Or(c.zone, "none"))
	}
	slices.Sort(decision.Staying)
	slices.Sort(zones)

	_, balanced := choose(all, n, named, d.request.PreferUnhealthy, Balanced)
	sizes, largest := zoneSizes(staying)
	bestSizes, bestLargest := zoneSizes(balanced)
	if largest > bestLargest || len(sizes) < len(bestSizes) {
		decision.Notes = append(decision.Notes,
			fmt.Sprintf("Removing the oldest leaves the zones unbalanced (%s). --order balanced avoids that.",
				strings.Join(zones, ", ")))
	}
}

// namedNodes resolves --remove to node names, without repeats.
func (d *decider) namedNodes() ([]string, error) {
	var named, known []string
	for _, node := range d.Nodes {
		known = append(known, node.Name)
	}
	for _, name := range d.request.Remove {
		node := d.Node(name)
		host := d.Host(name)
		if node == nil && host != nil {
			node = d.Node(host.Name)
		}
		if node == nil {
			return nil, refuse("Name one of: "+strings.Join(known, ", "), "%q is not a control-plane node", name)
		}
		if !slices.Contains(named, node.Name) {
			named = append(named, node.Name)
		}
	}
	return named, nil
}
