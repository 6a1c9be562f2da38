package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/spf13/pflag"

	"github.com/kubectlcp/kubectl-cp/internal/capi"
	"github.com/kubectlcp/kubectl-cp/internal/endpoint/execlb"
	"github.com/kubectlcp/kubectl-cp/internal/endpoint/haproxy"
	"github.com/kubectlcp/kubectl-cp/internal/endpoint/octavia"
	"github.com/kubectlcp/kubectl-cp/internal/inventory"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

// settingPrefix, before a flag's name, makes the key of an inventory's variable or a Cluster's annotation.
const settingPrefix = "kubectl-cp/"

// balancerSettingNames lists the flags that describe a load balancer.
func balancerSettingNames() []string {
	return []string{"lb", "lb-host", "lb-backend", "lb-config", "lb-id", "os-cloud", "lb-exec"}
}

// balancerFlags lists the flags that another command needs to find the same load balancer.
func balancerFlags() []string { return append(balancerSettingNames(), "lb-trust") }

func addBalancerFlags(flags *pflag.FlagSet) {
	kinds := oneOf(new(string), "", "none", "haproxy", "octavia", "exec")
	flags.Var(kinds, "lb", "The `KIND` of API load balancer: "+kinds.words())
	flags.String("lb-host", "",
		"HAProxy's `HOSTS`: names in the inventory, or [USER@]HOST[:PORT] for SSH (default: this machine)")
	flags.String("lb-backend", "", "HAProxy's backend `NAME`, if more than one could be meant")
	flags.String("lb-config", "", "HAProxy's configuration `FILE` (default /etc/haproxy/haproxy.cfg)")
	flags.String("lb-id", "", "The `ID` of the Octavia load balancer")
	flags.String("os-cloud", "", "The `CLOUD` in clouds.yaml [$OS_CLOUD]")
	flags.String("lb-exec", "", "The `EXECUTABLE` that drives any other load balancer")
	flags.String("lb-trust", "", "Take the balancer from the annotations of these `CLUSTERS`: "+
		"NAMESPACE/NAME or NAMESPACE/*, with commas [$KUBECTL_CP_LB_TRUST]")
}

// balancerSettings merges the flags with the inventory's variables and the Cluster's annotations.
func (s *session) balancerSettings(c *capi.Cluster) (map[string]string, error) {
	settings := map[string]string{}
	for _, name := range balancerSettingNames() {
		value := s.flags.Lookup(name).Value.String()
		if value == "" && s.Hosts != nil {
			value = s.Hosts.Inventory.Vars.Get(settingPrefix + name)
		}
		// Whoever may annotate a Cluster must not gain the right to run a program here.
		if value == "" && c != nil && name != "lb-exec" {
			value = c.Annotations[settingPrefix+name]
		}
		settings[name] = strings.TrimSpace(value)
	}
	for _, name := range balancerSettingNames() {
		kind := map[string]string{"lb-host": "haproxy", "lb-backend": "haproxy", "lb-config": "haproxy",
			"lb-id": "octavia", "lb-exec": "exec"}[name]
		if settings[name] == "" || kind == "" {
			continue
		}
		settings["lb"] = cmp.Or(settings["lb"], kind)
		if settings["lb"] != kind && settings["lb"] != "none" && s.flags.Changed(name) {
			return nil, fmt.Errorf("--%s is for --lb %s, and the load balancer is %s", name, kind, settings["lb"])
		}
	}
	return settings, nil
}

// trustedClusters returns the patterns of --lb-trust.
func (s *session) trustedClusters() ([]string, error) {
	var patterns []string
	list := cmp.Or(s.flags.Lookup("lb-trust").Value.String(), s.getenv("KUBECTL_CP_LB_TRUST"))
	for pattern := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' || r == ' ' }) {
		_, err := path.Match(pattern, "")
		if err != nil || strings.Count(pattern, "/") != 1 {
			return nil, fmt.Errorf("--lb-trust: %q is not NAMESPACE/NAME or NAMESPACE/*", pattern)
		}
		patterns = append(patterns, pattern)
	}
	return patterns, nil
}

// requireTrust refuses the named settings where they come from a Cluster that the user has not vouched for.
// They choose where the user's keys log in, what is read there as root, and which pool is changed.
func (s *session) requireTrust(c *capi.Cluster, names ...string) error {
	patterns, err := s.trustedClusters()
	if err != nil || c == nil {
		return err
	}
	self := c.Namespace + "/" + c.Name
	for _, pattern := range patterns {
		trusted, _ := path.Match(pattern, self)
		if trusted {
			return nil
		}
	}
	for _, name := range names {
		given := s.flags.Lookup(name).Value.String() != ""
		if !given && strings.TrimSpace(c.Annotations[settingPrefix+name]) != "" {
			return fmt.Errorf("the annotation %s%s of Cluster %s is not used, since it would direct your credentials; "+
				"if you trust whoever can edit that Cluster, add --lb-trust %s", settingPrefix, name, self, self)
		}
	}
	return nil
}

// checkBalancer reports what is wrong with the settings, as far as that needs no cluster.
func (s *session) checkBalancer() error {
	_, err := s.trustedClusters()
	if err != nil {
		return err
	}
	settings, err := s.balancerSettings(nil)
	if err != nil || settings["lb"] == "octavia" && (settings["lb-id"] != "" || s.Hosts == nil) {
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
	byCAPO := c != nil && c.InfrastructureKind == capi.KindOpenStackCluster
	kind = settings["lb"]
	switch {
	case byCAPO && settings["lb-id"] == "" && (kind == "" || kind == "octavia"):
		kind = "octavia"
		found, err = octavia.FromCAPO(ctx, c.API.Conn().Dynamic, c.API.Conn().CoreV1(), c.Namespace, c.Name,
			c.InfrastructureName)
	case kind == "", kind == "none":
	case kind == "octavia":
		err = s.requireTrust(c, "lb-id", "os-cloud")
		if err != nil {
			return nil, kind, err
		}
		found, err = octavia.New(ctx, octavia.Options{LoadBalancerID: settings["lb-id"], Cloud: settings["os-cloud"]})
	case kind == "haproxy":
		steering := []string{"lb-host", "lb-config", "lb-backend"}
		if !s.flags.Changed("lb-host") { // The kind alone means this machine, as root.
			steering = append(steering, "lb")
		}
		err = s.requireTrust(c, steering...)
		if err != nil {
			return nil, kind, err
		}
		found, err = s.haproxy(settings)
	case kind == "exec" && settings["lb-exec"] == "":
		err = errors.New("the load balancer is driven by an executable; name it with --lb-exec")
	case kind == "exec":
		found, err = execlb.New(settings["lb-exec"])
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
		name = strings.TrimSpace(name)
		if s.Hosts != nil && s.Hosts.SSH(name) != nil {
			options.Hosts = append(options.Hosts, s.Hosts.SSH(name))
			continue
		}
		if name == "" {
			return nil, errors.New("--lb-host has an empty name")
		}
		target, err := inventory.ParseTarget(name)
		if err != nil {
			return nil, fmt.Errorf("--lb-host: %w", err)
		}
		target.Local = name == "localhost"
		options.Hosts = append(options.Hosts, s.SSH.Host(s.ssh.withLoginDefaults(target)))
	}
	return haproxy.New(options)
}
