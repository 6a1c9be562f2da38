package observe

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const (
	// cacheWait is how long an apiserver waits for its cache to catch up, before it reads from etcd.
	cacheWait = 3 * time.Second
	// maxPages bounds the search for the object that keeps a cache from loading.
	maxPages = 20
)

var (
	undecodable = regexp.MustCompile(`(?i)unable to transform|decrypt|corrupt object|undecodable|not decodable|` +
		`proto: |json parse error|couldn't get version/kind`)
	// untransformable is the part of such an error that is known to quote no data.
	untransformable = regexp.MustCompile(`unable to transform key "[^"]+": [\w ]+`)
)

// probeReads checks that each apiserver can decrypt what the others wrote, and reaches a separate etcd.
func (ob *observation) probeReads(ctx context.Context, servers []apiServer) {
	encrypted := []string{"secrets"}
	var separate []string
	for _, s := range servers {
		if s.host == nil {
			continue
		}
		pod := s.host.spec(kube.APIServer)
		if kube.Flag(pod, "encryption-provider-config") != "" {
			encrypted = []string{"secrets", "configmaps"}
		}
		for _, override := range kube.ListFlag(pod, "etcd-servers-overrides") {
			resource, _, _ := strings.Cut(override, "#")
			if resource, isCore := strings.CutPrefix(resource, "/"); isCore && !slices.Contains(separate, resource) {
				separate = append(separate, resource)
			}
		}
	}
	resources := slices.Concat(encrypted, slices.DeleteFunc(separate, func(resource string) bool {
		return slices.Contains(encrypted, resource)
	}))
	results := inParallel(resources, func(resource string) []cluster.ProbeResult {
		if slices.Contains(encrypted, resource) {
			return inParallel(servers, func(s apiServer) cluster.ProbeResult { return ob.decodesAll(ctx, s, resource) })
		}
		return ob.askTwice(ctx, servers, func(ctx context.Context, s apiServer) cluster.ProbeResult {
			request := kube.Request{Path: "/api/v1/" + url.PathEscape(resource) + "?limit=1", Accept: kube.MetadataOnly}
			return probe.Classify(s.Call(ctx, request, nil))
		})
	})
	for i, s := range servers {
		s.duties.Reads = map[string]cluster.ProbeResult{}
		for j, resource := range resources {
			s.duties.Reads[resource] = results[j][i]
			if results[j][i].State == cluster.Unknown {
				ob.notChecked("whether each apiserver can read "+resource, results[j][i])
			}
		}
	}
}

// decodesAll asks for the objects of a name that none has, so nothing is sent. An apiserver can answer that only
// from a cache that has decoded every object up to now, or else by decoding them all from etcd.
func (ob *observation) decodesAll(ctx context.Context, s apiServer, resource string) cluster.ProbeResult {
	ctx, cancel := context.WithTimeout(ctx, ob.deadline+cacheWait)
	defer cancel()
	path := "/api/v1/" + resource + "?fieldSelector=metadata.name%3Dkubectl-cp.invalid"
	switch cached, consistent := s.cacheServes(); {
	case !cached:
		path = fmt.Sprintf("/api/v1/%s?limit=%d", resource, sampleSize)
	case !consistent: // The cache gives up half a minute after it has met an object that it cannot decode.
		path += "&resourceVersion=0"
	}
	err := s.Call(ctx, kube.Request{Path: path, Accept: kube.MetadataOnly}, nil)
	if apierrors.IsTooManyRequests(err) && strings.Contains(err.Error(), "initializing") {
		err = listInPages(ctx, s, resource)
	}
	switch {
	case err == nil:
		return cluster.ProbeResult{State: cluster.OK}
	case kube.Rejected(err) || !undecodable.MatchString(err.Error()):
		return probe.Unknown(err)
	}
	cause := untransformable.FindString(err.Error())
	if cause == "" {
		cause = "one of them cannot be decrypted or decoded"
	}
	return cluster.ProbeResult{State: cluster.Failed, Reason: cluster.ReasonUndecodable, Cause: cause}
}

// cacheServes reports whether the apiserver has a watch cache, and whether that serves consistent lists, as it does
// since Kubernetes 1.31. Any other list with a selector would scan the whole resource in etcd.
func (s apiServer) cacheServes() (cached, consistent bool) {
	if s.host == nil {
		return true, false
	}
	if kube.Flag(s.host.spec(kube.APIServer), "watch-cache") == "false" {
		return false, false
	}
	pod := s.host.node.APIServer.Pod
	if pod == nil {
		return true, false
	}
	release, err := version.ParseGeneric(pod.Version)
	return true, err == nil && release.AtLeast(version.MajorMinor(1, 31))
}

// listInPages reads from etcd, which an apiserver does for a list with a limit while its cache is not loaded.
// It asks for metadata only, and keeps none of that.
func listInPages(ctx context.Context, s apiServer, resource string) error {
	next := ""
	for range maxPages {
		var page struct{ Metadata struct{ Continue string } }
		path := fmt.Sprintf("/api/v1/%s?limit=%d&continue=%s", resource, sampleSize, url.QueryEscape(next))
		err := s.Call(ctx, kube.Request{Path: path, Accept: kube.MetadataOnly}, &page)
		next = page.Metadata.Continue
		if err != nil || next == "" {
			return err
		}
	}
	return errors.New("its cache of them is not loaded, and they are too many to list")
}
