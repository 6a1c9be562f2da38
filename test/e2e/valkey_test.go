//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

// valkey is a cluster of two primaries with no replicas, whose data is in emptyDirs, and a client that writes to it.
type valkey struct {
	rig
	kind, name string
	halt       func()

	mu           sync.Mutex
	acknowledged []string
	failed       int
}

// Valkey syncs a file for each slot that moves, which on a disk would take most of the test's time.
func (r rig) valkey(kind, name string) *valkey {
	r.apply(`{apiVersion: apps/v1, kind: %[1]s, metadata: {name: %[2]s, annotations: {kubectl-cp/handover: valkey}},
		spec: {replicas: 2, selector: {matchLabels: {app: %[2]s}}, template: {metadata: {labels: {app: %[2]s}}, spec: {
		affinity: {podAntiAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 100, podAffinityTerm: {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: %[2]s}}}}]}},
		volumes: [{name: data, emptyDir: {medium: Memory}}],
		containers: [{name: valkey, image: "%[3]s", args: [--cluster-enabled, "yes", --protected-mode, "no", --cluster-node-timeout, "4000", --save, "", --dir, /data],
			volumeMounts: [{name: data, mountPath: /data}], readinessProbe: {tcpSocket: {port: 6379}, periodSeconds: 1, timeoutSeconds: 5}}]}}}}`, kind, name, lab.ValkeyImage)
	return &valkey{rig: r, kind: kind, name: name}
}

func (v *valkey) field(path string) []string {
	return strings.Fields(v.kubectl("get pods -l app=" + v.name + " -o jsonpath={.items[*]." + path + "}").stdout.String())
}

func (v *valkey) addresses() []string {
	addresses := v.field("status.podIP")
	for i := range addresses {
		addresses[i] += ":6379"
	}
	return addresses
}

func (v *valkey) do(address string, args ...any) (any, error) {
	client := redis.NewClient(&redis.Options{Addr: address, Dialer: v.lab.DialContext, Protocol: 2, ReadTimeout: 20 * time.Second})
	defer func() { _ = client.Close() }()
	return client.Do(context.Background(), args...).Result()
}

// form joins the two pods, and starts the writes.
func (v *valkey) form() {
	v.get("rollout status --timeout 2m " + v.kind + "/" + v.name)
	addresses := v.addresses()
	for i, address := range addresses {
		_, epochErr := v.do(address, "cluster", "set-config-epoch", i+1)
		_, err := v.do(address, "cluster", "addslotsrange", 8192*i, 8192*i+8191)
		v.must(epochErr)
		v.must(err)
	}
	_, err := v.do(addresses[0], "cluster", "meet", strings.TrimSuffix(addresses[1], ":6379"), 6379)
	v.must(err)
	v.whole()
	ctx, cancel := context.WithCancel(context.Background())
	var writer sync.WaitGroup
	v.halt = func() { cancel(); writer.Wait() }
	v.Cleanup(v.halt)
	writer.Go(func() {
		for n := 0; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: v.addresses(), Dialer: v.lab.DialContext, Protocol: 2, DialTimeout: time.Second, ReadTimeout: time.Second})
			for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
				n++
				if !v.note(fmt.Sprint("key-", n), client.Set(context.Background(), fmt.Sprint("key-", n), n, 0).Err()) {
					break // It may know only pods that have gone.
				}
			}
			_ = client.Close()
		}
	})
}

func (v *valkey) note(key string, err error) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	if err != nil {
		v.failed++
		return false
	}
	v.acknowledged = append(v.acknowledged, key)
	return true
}

// whole waits until there are two pods that know each other, no third node, and every slot.
func (v *valkey) whole() {
	v.Helper()
	v.eventually(time.Minute, func() error {
		addresses := v.addresses()
		if len(addresses) != 2 {
			return fmt.Errorf("%s has the pods %v", v.name, v.field("metadata.name"))
		}
		for _, address := range addresses {
			if info, err := v.do(address, "cluster", "info"); !strings.Contains(fmt.Sprint(info), "cluster_state:ok") || !strings.Contains(fmt.Sprint(info), "cluster_known_nodes:2\r") {
				return fmt.Errorf("%s: %v, %w", address, info, err)
			}
		}
		return nil
	})
}

// lost counts the acknowledged keys that no pod has.
func (v *valkey) lost(r rig) (lost int) {
	v.mu.Lock()
	acknowledged, failed := v.acknowledged, v.failed
	v.mu.Unlock()
	stored := map[any]bool{}
	for _, address := range v.addresses() {
		keys, _ := v.do(address, "keys", "*")
		list, _ := keys.([]any)
		for _, key := range list {
			stored[key] = true
		}
	}
	for _, key := range acknowledged {
		if !stored[key] {
			lost++
		}
	}
	if r.Logf("%s: %d keys acknowledged, %d of them lost; %d writes failed", v.kind, len(acknowledged), lost, failed); len(acknowledged) == 0 {
		r.Fatal("no write succeeded")
	}
	return lost
}
