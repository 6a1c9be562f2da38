package kube

import (
	"bufio"
	"context"
	"io"
	"path"
	"regexp"
	"strings"
)

// DeprecatedAPI is one that a client has asked an apiserver for.
type DeprecatedAPI struct {
	// Name is such as "flowcontrol.apiserver.k8s.io/v1beta3 flowschemas".
	Name string
	// RemovedIn is a minor release, and empty if none is planned.
	RemovedIn string
}

// DeprecatedAPIs asks one apiserver, since each knows only the requests that it has served since it started.
func (a *API) DeprecatedAPIs(ctx context.Context, apiServer DirectEndpoint) ([]DeprecatedAPI, error) {
	conn, err := a.connect(apiServer)
	if err != nil {
		return nil, err
	}
	defer conn.transport.CloseIdleConnections()
	metrics, err := conn.CoreV1().RESTClient().Get().AbsPath("/metrics").SetHeader("Accept", "text/plain").Stream(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { _ = metrics.Close() }()
	return readDeprecatedAPIs(metrics)
}

var metricLabel = regexp.MustCompile(`(\w+)="([^"]*)"`)

func readDeprecatedAPIs(metrics io.Reader) ([]DeprecatedAPI, error) {
	var apis []DeprecatedAPI
	lines := bufio.NewScanner(metrics)
	lines.Buffer(nil, 1<<20)
	for lines.Scan() {
		sample, found := strings.CutPrefix(lines.Text(), "apiserver_requested_deprecated_apis{")
		if !found || strings.HasSuffix(sample, " 0") {
			continue
		}
		labels := map[string]string{}
		for _, match := range metricLabel.FindAllStringSubmatch(sample, -1) {
			labels[match[1]] = match[2]
		}
		name := path.Join(labels["group"], labels["version"]) + " " +
			path.Join(labels["resource"], labels["subresource"])
		apis = append(apis, DeprecatedAPI{Name: name, RemovedIn: labels["removed_release"]})
	}
	return apis, lines.Err()
}
