//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

// valkey is a cluster whose data is in emptyDirs, and a client that writes to it.
type valkey struct {
	rig
	kind, name string
	// replicas is how many each primary has.
	primaries, replicas int
	halt                func()

	mu           sync.Mutex
	acknowledged []string
	failed       int
}

func (v *valkey) size() int { return v.primaries * (1 + v.replicas) }

func (r rig) valkey(kind, name string, primaries, replicas int) *valkey {
	v := &valkey{rig: r, kind: kind, name: name, primaries: primaries, replicas: replicas}
	r.apply(`{apiVersion: apps/v1, kind: %[1]s, metadata: {name: %[2]s, annotations: {kubectl-cp/handover: valkey}},
		spec: {replicas: %[4]d, selector: {matchLabels: {app: %[2]s}},
		template: {metadata: {labels: {app: %[2]s}}, spec: {
		affinity: {podAntiAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 100,
			podAffinityTerm: {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: %[2]s}}}}]}},
		terminationGracePeriodSeconds: 3, volumes: [{name: data, emptyDir: {medium: Memory}}],
		containers: [{name: valkey, image: "%[3]s", volumeMounts: [{name: data, mountPath: /data}],
			args: [--cluster-enabled, "yes", --protected-mode, "no", --repl-diskless-sync-delay, "0",
				--save, "", --dir, /data],
			readinessProbe: {tcpSocket: {port: 6379}, periodSeconds: 1, timeoutSeconds: 5}}]}}}}`,
		kind, name, lab.ValkeyImage, v.size())
	return v
}

func (v *valkey) field(path string) []string {
	pods := v.kubectl("get pods -l app=" + v.name + " -o jsonpath={.items[*]." + path + "}")
	return strings.Fields(pods.stdout.String())
}

func (v *valkey) addresses() []string {
	addresses := v.field("status.podIP")
	for i := range addresses {
		addresses[i] += ":6379"
	}
	return addresses
}

func (v *valkey) do(address string, args ...any) (any, error) {
	client := redis.NewClient(&redis.Options{
		Addr: address, Dialer: v.lab.DialContext, Protocol: 2, ReadTimeout: 20 * time.Second,
	})
	defer func() { _ = client.Close() }()
	return client.Do(context.Background(), args...).Result()
}

// form joins the pods, and starts the writes.
func (v *valkey) form() {
	v.get("rollout status --timeout 2m " + v.kind + "/" + v.name)
	const slots = 16384
	addresses := v.addresses()
	must := func(address string, args ...any) (reply any) {
		v.eventually(time.Minute, func() (err error) {
			reply, err = v.do(address, args...)
			return err
		})
		return reply
	}
	for i, address := range addresses {
		must(address, "cluster", "set-config-epoch", i+1)
	}
	for i, address := range addresses {
		for _, other := range addresses[:i] {
			must(address, "cluster", "meet", strings.TrimSuffix(other, ":6379"), 6379)
		}
	}
	for i, address := range addresses {
		if i < v.primaries {
			must(address, "cluster", "addslotsrange", i*slots/v.primaries, (i+1)*slots/v.primaries-1)
		} else {
			must(address, "cluster", "replicate", must(addresses[i%v.primaries], "cluster", "myid"))
		}
	}
	v.awaitHealthy()
	v.startWriting()
}

func (v *valkey) startWriting() {
	logging.Disable() // It would report each pod that has gone, again and again.
	ctx, cancel := context.WithCancel(context.Background())
	var writer sync.WaitGroup
	v.halt = func() { cancel(); writer.Wait() }
	v.Cleanup(v.halt)
	writer.Go(func() {
		for n := 0; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			client := redis.NewClusterClient(&redis.ClusterOptions{
				Addrs:         v.addresses(),
				Dialer:        v.lab.DialContext,
				Protocol:      2,
				DialTimeout:   300 * time.Millisecond,
				DialerRetries: 1,
				ReadTimeout:   time.Second,
			})
			for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
				n++
				key := fmt.Sprint("key-", n)
				if !v.record(key, client.Set(context.Background(), key, n, 0).Err()) {
					break // It may know only pods that have gone.
				}
			}
			_ = client.Close()
		}
	})
}

func (v *valkey) record(key string, err error) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	if err != nil {
		v.failed++
		return false
	}
	v.acknowledged = append(v.acknowledged, key)
	return true
}

// awaitHealthy waits until the pods know each other and no other node, every slot is served, and each primary has
// its replicas in sync.
func (v *valkey) awaitHealthy() {
	v.Helper()
	v.eventually(time.Minute, func() error {
		addresses := v.addresses()
		if len(addresses) != v.size() {
			return fmt.Errorf("%s has the pods %v", v.name, v.field("metadata.name"))
		}
		for _, address := range addresses {
			cluster, clusterErr := v.do(address, "cluster", "info")
			replication, err := v.do(address, "info", "replication")
			info := fmt.Sprint(cluster, replication)
			wanted := []string{
				"cluster_state:ok",
				fmt.Sprint("cluster_known_nodes:", v.size()),
				fmt.Sprint("cluster_size:", v.primaries),
				"master_link_status:up",
			}
			if strings.Contains(info, "role:master") {
				wanted[3] = fmt.Sprint("connected_slaves:", v.replicas)
			}
			for _, line := range wanted {
				if !strings.Contains(info, line+"\r") {
					return fmt.Errorf("%s lacks %s: %s, %w", address, line, info, errors.Join(clusterErr, err))
				}
			}
		}
		return nil
	})
}

// lost counts the acknowledged keys that no primary has.
func (v *valkey) lost(r rig) (lost int) {
	v.mu.Lock()
	acknowledged, failed := v.acknowledged, v.failed
	v.mu.Unlock()
	stored := map[any]bool{}
	for _, address := range v.addresses() {
		info, _ := v.do(address, "info", "replication")
		if !strings.Contains(fmt.Sprint(info), "role:master") {
			continue
		}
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
	r.Logf("%s: %d keys acknowledged, %d of them lost; %d writes failed", v.kind, len(acknowledged), lost, failed)
	if len(acknowledged) == 0 {
		r.Fatal("no write succeeded")
	}
	return lost
}
