package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/kubectlcp/kubectl-cp/internal/balancer/haproxy"
	"github.com/kubectlcp/kubectl-cp/internal/balancer/hook"
	"github.com/kubectlcp/kubectl-cp/internal/balancer/octavia"
	"github.com/kubectlcp/kubectl-cp/internal/capi"
	"github.com/kubectlcp/kubectl-cp/internal/ssh"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

// settingPrefix, before a flag's name, makes the key of an inventory's variable or a Cluster's annotation.
const settingPrefix = "kubectl-cp/"

// balancerFlags lists the flags that describe a load balancer.
func balancerFlags() []string {
	return []string{"lb", "lb-host", "lb-backend", "lb-config", "lb-id", "os-cloud", "lb-exec"}
}

func addBalancerFlags(flags *pflag.FlagSet) {
	kinds := oneOf(new(string), "", "none", "haproxy", "octavia", "exec")
	flags.Var(kinds, "lb", "The `KIND` of API load balancer: "+kinds.words())
	flags.String("lb-host", "", "HAProxy's `HOSTS`: names in the inventory, or [USER@]HOST[:PORT] for SSH (default: this machine)")
	flags.String("lb-backend", "", "HAProxy's backend `NAME`, if more than one could be meant")
	flags.String("lb-config", "", "HAProxy's configuration `FILE` (default /etc/haproxy/haproxy.cfg)")
	flags.String("lb-id", "", "The `ID` of the Octavia load balancer")
	flags.String("os-cloud", "", "The `CLOUD` in clouds.yaml [$OS_CLOUD]")
	flags.String("lb-exec", "", "The `PROGRAM` that drives any other load balancer")
}

// balancerSettings merges the flags with the inventory's variables and the Cluster's annotations.
func (s *session) balancerSettings(c *capi.Cluster) (map[string]string, error) {
	settings := map[string]string{}
	for _, name := range balancerFlags() {
		value := s.flags.Lookup(name).Value.String()
		if value == "" && s.Fleet != nil {
			value = s.Fleet.Inventory.Vars.Get(settingPrefix + name)
		}
		// Whoever may annotate a Cluster must not gain the right to run a program here.
		if value == "" && c != nil && name != "lb-exec" {
			value = c.Annotations[settingPrefix+name]
		}
		settings[name] = strings.TrimSpace(value)
	}
	for _, name := range balancerFlags() {
		kind := map[string]string{"lb-host": "haproxy", "lb-backend": "haproxy", "lb-config": "haproxy", "lb-id": "octavia", "lb-exec": "exec"}[name]
		if settings[name] == "" || kind == "" {
			continue
		}
		if settings["lb"] = cmp.Or(settings["lb"], kind); settings["lb"] != kind && settings["lb"] != "none" && s.flags.Changed(name) {
			return nil, fmt.Errorf("--%s is for --lb %s, and the load balancer is %s", name, kind, settings["lb"])
		}
	}
	return settings, nil
}

// checkBalancer reports what is wrong with the settings, as far as that needs no cluster.
func (s *session) checkBalancer() error {
	settings, err := s.balancerSettings(nil)
	if err != nil || settings["lb"] == "octavia" && (settings["lb-id"] != "" || s.Fleet == nil) {
		return err
	}
	_, _, err = s.findBalancer(context.Background(), nil)
	return err
}

// findBalancer contacts nothing but OpenStack.
func (s *session) findBalancer(ctx context.Context, c *capi.Cluster) (found lb.Balancer, kind string, err error) {
	settings, err := s.balancerSettings(c)
	if err != nil {
		return nil, "", err
	}
	byCAPO := c != nil && c.InfrastructureKind == "OpenStackCluster"
	switch kind = settings["lb"]; {
	case byCAPO && settings["lb-id"] == "" && (kind == "" || kind == "octavia"):
		kind = "octavia"
		found, err = octavia.FromCAPO(ctx, c.API.Conn().Dynamic, c.API.Conn().CoreV1(), c.Namespace, c.Name, c.InfrastructureName)
	case kind == "", kind == "none":
	case kind == "octavia":
		found, err = octavia.New(ctx, octavia.Options{LoadBalancerID: settings["lb-id"], Cloud: settings["os-cloud"]})
	case kind == "haproxy":
		found, err = s.haproxy(settings)
	case kind == "exec" && settings["lb-exec"] == "":
		err = errors.New("the load balancer is driven by a program; name it with --lb-exec")
	case kind == "exec":
		found, err = hook.New(settings["lb-exec"])
	default:
		err = fmt.Errorf("%slb must be none, haproxy, octavia or exec, not %q", settingPrefix, kind)
	}
	if err != nil {
		return nil, kind, err
	}
	return found, kind, nil
}

func (s *session) haproxy(settings map[string]string) (lb.Balancer, error) {
	options := haproxy.Options{Backend: settings["lb-backend"], ConfigFile: settings["lb-config"]}
	for name := range strings.SplitSeq(cmp.Or(settings["lb-host"], "localhost"), ",") {
		if name = strings.TrimSpace(name); s.Fleet != nil && s.Fleet.SSH(name) != nil {
			options.Hosts = append(options.Hosts, s.Fleet.SSH(name))
			continue
		}
		target := ssh.Target{Address: name, Local: name == "localhost"}
		if user, rest, ok := strings.Cut(name, "@"); ok {
			target.User, target.Address = user, rest
		}
		if address, port, err := net.SplitHostPort(target.Address); err == nil {
			if target.Port, _ = strconv.Atoi(port); target.Port < 1 || target.Port > 65535 {
				return nil, fmt.Errorf("--lb-host: %q has no valid port", name)
			}
			target.Address = address
		}
		if target.Address == "" {
			return nil, errors.New("--lb-host has an empty name")
		}
		options.Hosts = append(options.Hosts, s.ssh.Host(target))
	}
	return haproxy.New(options)
}
