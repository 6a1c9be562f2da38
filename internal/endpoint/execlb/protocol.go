package execlb

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"
	"unicode"

	"github.com/kubectlcp/kubectl-cp/internal/endpoint/balancer"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

// The types in this file are a promise to programs that others wrote: fields may only be added.
const apiVersion = "kubectl-cp/v1"

type request struct {
	APIVersion string   `json:"apiVersion"`
	Action     string   `json:"action"`
	Backend    *target  `json:"backend,omitempty"`
	State      lb.State `json:"state,omitempty"`
	Monitor    *monitor `json:"monitor,omitempty"`
}

type target struct {
	Name    string `json:"name"`
	Address string `json:"address"`
	Port    int    `json:"port"`
}

type reply struct {
	APIVersion string    `json:"apiVersion"`
	Name       string    `json:"name,omitempty"`
	Backends   []backend `json:"backends"`
	Monitor    *monitor  `json:"monitor,omitempty"`
}

type backend struct {
	target
	Enabled     *bool         `json:"enabled"`
	Health      cluster.State `json:"health,omitempty"`
	Connections *int          `json:"connections,omitempty"`
}

type monitor struct {
	Type           string `json:"type"`
	DelaySeconds   int32  `json:"delaySeconds"`
	TimeoutSeconds int32  `json:"timeoutSeconds"`
	MaxRetries     int    `json:"maxRetries"`
	MaxRetriesDown int    `json:"maxRetriesDown"`
	URLPath        string `json:"urlPath,omitempty"`
	ExpectedCodes  string `json:"expectedCodes,omitempty"`
}

// parseReply requires the version even of an empty reply, so a program that does nothing cannot pass.
func parseReply(data []byte) (*reply, error) {
	var (
		r        reply
		mistyped *json.UnmarshalTypeError
	)
	data = bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\ufeff")))
	err := json.Unmarshal(data, &r)
	switch {
	case len(data) == 0:
		return nil, fmt.Errorf(`it printed no reply; the shortest is {"apiVersion": %q}`, apiVersion)
	case errors.As(err, &mistyped):
		return nil, describeTypeError(mistyped)
	case err != nil:
		return nil, fmt.Errorf("its output is not one JSON reply (messages belong on standard error): %w", err)
	case r.APIVersion != apiVersion:
		return nil, fmt.Errorf("its reply has the apiVersion %.40q, not %q", r.APIVersion, apiVersion)
	}
	return &r, nil
}

// describeTypeError speaks in JSON's terms, since the program's author does not know our Go types.
func describeTypeError(err *json.UnmarshalTypeError) error {
	if err.Field == "" {
		return fmt.Errorf("its reply is a JSON %s, not an object", err.Value)
	}
	kinds := map[reflect.Kind]string{
		reflect.Bool:   "true or false",
		reflect.String: "a string",
		reflect.Slice:  "an array",
		reflect.Struct: "an object",
	}
	field := err.Field[strings.LastIndexByte(err.Field, '.')+1:]
	wanted := cmp.Or(kinds[err.Type.Kind()], "a whole number")
	return fmt.Errorf("in its reply, %q must be %s, not a JSON %.40s", field, wanted, err.Value)
}

// pool refuses missing fields, which would otherwise read as an empty pool or a drained backend.
func (r *reply) pool() (*cluster.Balancer, error) {
	if r.Backends == nil {
		return nil, errors.New(`its reply lacks "backends"; an empty pool is []`)
	}
	pool := &cluster.Balancer{
		Kind:   "exec",
		Name:   printable(r.Name),
		Answer: cluster.ProbeResult{State: cluster.OK},
	}
	for _, b := range r.Backends {
		backend := cluster.Backend{
			Name:        printable(b.Name),
			Address:     b.Address,
			Port:        b.Port,
			Health:      b.Health,
			Connections: b.Connections,
		}
		err := balancer.ValidateEndpoint(backend)
		switch {
		case err != nil:
			return nil, err
		case b.Enabled == nil:
			return nil, fmt.Errorf(`backend %q lacks "enabled"`, b.Name)
		case b.Health != cluster.OK && b.Health != cluster.Failed && b.Health != cluster.Unknown:
			return nil, fmt.Errorf(`backend %q has the health %q; use "ok" or "failed", or leave it out`,
				b.Name, b.Health)
		case b.Connections != nil && *b.Connections < 0:
			return nil, fmt.Errorf("backend %q has a negative number of connections", b.Name)
		}
		backend.Enabled = *b.Enabled
		pool.Backends = append(pool.Backends, backend)
	}
	pool.Backends = balancer.Merge(pool.Backends)
	m := r.Monitor
	if m != nil {
		pool.Monitor = &cluster.Monitor{
			Type:           printable(m.Type),
			Delay:          time.Duration(m.DelaySeconds) * time.Second,
			Timeout:        time.Duration(m.TimeoutSeconds) * time.Second,
			MaxRetries:     m.MaxRetries,
			MaxRetriesDown: m.MaxRetriesDown,
			URLPath:        printable(m.URLPath),
			ExpectedCodes:  printable(m.ExpectedCodes),
		}
	}
	return pool, nil
}

// printable replaces control characters, which a terminal would act on.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}
