//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

// The pod on the anchor node has most of the slots and is never drained, since moving them would
// take minutes. The other has movingSlots, and gets every write.
const (
	anchor      = "w1"
	movingSlots = 1536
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
	if v.field("spec.nodeName")[0] != anchor {
		slices.Reverse(addresses)
	}
	for i, slots := range [][2]int{{movingSlots, 16383}, {0, movingSlots - 1}} {
		_, epochErr := v.do(addresses[i], "cluster", "set-config-epoch", i+1)
		_, err := v.do(addresses[i], "cluster", "addslotsrange", slots[0], slots[1])
		v.must(epochErr)
		v.must(err)
	}
	_, err := v.do(addresses[0], "cluster", "meet", strings.TrimSuffix(addresses[1], ":6379"), 6379)
	v.must(err)
	v.whole()
	logging.Disable() // It would report each pod that has gone, again and again.
	ctx, cancel := context.WithCancel(context.Background())
	var writer sync.WaitGroup
	v.halt = func() { cancel(); writer.Wait() }
	v.Cleanup(v.halt)
	writer.Go(func() {
		for n := 0; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: v.addresses(), Dialer: v.lab.DialContext, Protocol: 2, DialTimeout: 300 * time.Millisecond, DialerRetries: 1, ReadTimeout: time.Second})
			for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
				key := nextKey(&n)
				if !v.note(key, client.Set(context.Background(), key, n, 0).Err()) {
					break // It may know only pods that have gone.
				}
			}
			_ = client.Close()
		}
	})
}

// nextKey counts on to a key that falls into the moving slots, by Valkey's CRC-16.
func nextKey(n *int) string {
	for {
		*n++
		key, crc := fmt.Sprint("key-", *n), uint16(0)
		for _, char := range []byte(key) {
			crc ^= uint16(char) << 8
			for range 8 {
				crc = crc<<1 ^ 0x1021*(crc>>15)
			}
		}
		if crc%16384 < movingSlots {
			return key
		}
	}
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
