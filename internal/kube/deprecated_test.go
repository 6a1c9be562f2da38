package kube

import (
	"slices"
	"strings"
	"testing"
)

func TestDeprecatedAPIsAreReadFromMetrics(t *testing.T) {
	const metrics = `# TYPE apiserver_requested_deprecated_apis gauge
apiserver_requested_deprecated_apis{group="",removed_release="",resource="endpoints",subresource="",version="v1"} 1
apiserver_requested_deprecated_apis{group="a.io",removed_release="1.37",resource="bs",subresource="s",version="v1b"} 1
apiserver_request_total{group="apps",resource="deployments",version="v1"} 1
`
	want := []DeprecatedAPI{{Name: "v1 endpoints"}, {Name: "a.io/v1b bs/s", RemovedIn: "1.37"}}
	if got, err := readDeprecatedAPIs(strings.NewReader(metrics)); !slices.Equal(got, want) || err != nil {
		t.Errorf("got %v, want %v: %v", got, want, err)
	}
}
