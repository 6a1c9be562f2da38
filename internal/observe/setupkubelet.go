package observe

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubectlcp/kubectl-cp/internal/metrics"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// kubeletPagesTTL spares the kubelets a page of metrics every two seconds under --watch, and in a retry.
const kubeletPagesTTL = 20 * time.Second

// kubeletPages is what a kubelet says of itself through the API. Whatever it did not say is empty: its probe reports
// a kubelet that does not answer, and hardened ones serve only some of these pages.
type kubeletPages struct {
	read     time.Time
	settings []cluster.Setting
	disks    []cluster.FileSystem
	// server is the host at which it reaches the API.
	server string
	expiry time.Time
}

// readKubelet reads its configuration, and if all is true, what SSH would otherwise show.
func (r *setupReading) readKubelet(ctx context.Context, node string, all bool) kubeletPages {
	if r.conn == nil {
		return kubeletPages{}
	}
	stored, _ := r.observer.kubeletPages.Load(node)
	if kept, found := stored.(kubeletPages); found && time.Since(kept.read) < kubeletPagesTTL {
		return kept
	}
	var pages kubeletPages
	var disks []cluster.FileSystem
	var reads sync.WaitGroup
	if all {
		reads.Go(func() { pages = r.readKubeletMetrics(ctx, node) })
		reads.Go(func() { disks = r.readKubeletDisks(ctx, node) })
	}
	settings := r.readKubeletSettings(ctx, node)
	reads.Wait()
	pages.read, pages.settings, pages.disks = time.Now(), settings, disks
	if ctx.Err() == nil {
		r.observer.kubeletPages.Store(node, pages)
	}
	return pages
}

func (p kubeletPages) addTo(setup *cluster.Setup, host *cluster.HostSetup) {
	if len(p.settings) > 0 {
		host.Components = append(host.Components, cluster.ComponentSetup{Name: "kubelet", Settings: p.settings})
	}
	if len(p.disks) > 0 {
		host.Disks = p.disks
	}
	host.KubeletExpiry = p.expiry
	if p.server != "" {
		client := cluster.APIClient{Name: "the kubelet", Host: host.Name, Addresses: []string{p.server}}
		setup.Clients = append(setup.Clients, client)
	}
}

func (r *setupReading) kubeletPage(ctx context.Context, node, page string) (io.ReadCloser, error) {
	return r.conn.Caller().Node(node).Page(ctx, "/"+page)
}

func (r *setupReading) decodeKubeletPage(ctx context.Context, node, page string, into any) bool {
	const limit = 32 << 20
	body, err := r.kubeletPage(ctx, node, page)
	if err != nil {
		return false
	}
	defer func() { _ = body.Close() }()
	return json.NewDecoder(io.LimitReader(body, limit)).Decode(into) == nil
}

// readKubeletSettings returns the fields that concern the whole cluster. The rest may follow each host's hardware.
func (r *setupReading) readKubeletSettings(ctx context.Context, node string) []cluster.Setting {
	var page struct {
		Config map[string]any `json:"kubeletconfig"`
	}
	if !r.decodeKubeletPage(ctx, node, "configz", &page) {
		return nil
	}
	var settings []cluster.Setting
	for _, field := range []string{
		"clusterDNS", "clusterDomain", "staticPodPath", "rotateCertificates", "serverTLSBootstrap",
		"authentication.anonymous.enabled", "authentication.webhook.enabled", "authentication.x509.clientCAFile",
		"authorization.mode",
	} {
		if value, found, _ := unstructured.NestedFieldNoCopy(page.Config, strings.Split(field, ".")...); found {
			values := strings.Fields(strings.Trim(fmt.Sprint(value), "[]"))
			settings = append(settings, cluster.Setting{Kind: cluster.SettingField, Name: field, Values: values})
		}
	}
	return settings
}

func (r *setupReading) readKubeletDisks(ctx context.Context, node string) []cluster.FileSystem {
	type usage struct{ AvailableBytes, CapacityBytes, Inodes, InodesFree int64 }
	var page struct {
		Node struct {
			Fs      usage
			Runtime struct{ ImageFs usage }
		}
	}
	if !r.decodeKubeletPage(ctx, node, "stats/summary", &page) {
		return nil
	}
	disk := func(path string, u usage) cluster.FileSystem {
		return cluster.FileSystem{
			Path: path, Size: u.CapacityBytes, Free: u.AvailableBytes, Inodes: u.Inodes, FreeInodes: u.InodesFree,
		}
	}
	// The summary has no paths. These are the usual ones of the kubelet's directory and of the runtime's images.
	disks := []cluster.FileSystem{
		disk("/var/lib/kubelet", page.Node.Fs),
		disk("/var/lib/containerd", page.Node.Runtime.ImageFs),
	}
	return slices.CompactFunc(disks, func(a, b cluster.FileSystem) bool { return a.Size == b.Size })
}

func (r *setupReading) readKubeletMetrics(ctx context.Context, node string) kubeletPages {
	const (
		requests = "rest_client_requests_total"
		lifeLeft = "kubelet_certificate_manager_client_ttl_seconds"
	)
	var pages kubeletPages
	body, err := r.kubeletPage(ctx, node, "metrics")
	if err != nil {
		return pages
	}
	defer func() { _ = body.Close() }()
	page, _ := metrics.Parse(body, requests, lifeLeft)
	// A kubelet's only PUT is that of its Lease. While it joined, it may have asked another server.
	var most float64
	for _, series := range page.Series(requests) {
		if series.Labels["method"] == "PUT" && series.Labels["code"] == "200" && series.Value > most {
			most, pages.server = series.Value, (&url.URL{Host: series.Labels["host"]}).Hostname()
		}
	}
	// It is infinite while there is no certificate.
	if left := page.First(lifeLeft).Value; left != 0 && math.Abs(left) < math.MaxInt64/float64(time.Second) {
		pages.expiry = r.Now().Add(time.Duration(left) * time.Second)
	}
	return pages
}
