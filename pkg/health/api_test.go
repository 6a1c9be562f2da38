package health_test

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// releasedFields is the Go API that we promise to keep: every exported field that a released Report leads to, with the
// shape of its type. The names of the types below Report are not promised. A release adds its new fields here.
const releasedFields = `
Report struct
Report.API *struct
Report.API.Answer struct
Report.API.Answer.Cause string
Report.API.Answer.Denied string
Report.API.Answer.State string
Report.API.CAs []string
Report.API.Certificates []struct
Report.API.Certificates.Name string
Report.API.Certificates.NotAfter time.Time
Report.API.Certificates.Served bool
Report.API.Detour string
Report.API.Readyz struct
Report.API.Readyz.Cause string
Report.API.Readyz.Denied string
Report.API.Readyz.State string
Report.APIVersion string
Report.Etcd struct
Report.Etcd.Access string
Report.Etcd.External bool
Report.Etcd.LiveVoters int
Report.Etcd.Members []struct
Report.Etcd.Members.Certificate *struct
Report.Etcd.Members.Certificate.Name string
Report.Etcd.Members.Certificate.NotAfter time.Time
Report.Etcd.Members.Certificate.Served bool
Report.Etcd.Members.ClientURLs []string
Report.Etcd.Members.DBInUse int64
Report.Etcd.Members.DBSize int64
Report.Etcd.Members.Host string
Report.Etcd.Members.ID uint64
Report.Etcd.Members.Learner bool
Report.Etcd.Members.Member struct
Report.Etcd.Members.Member.ClientURLs []string
Report.Etcd.Members.Member.ID uint64
Report.Etcd.Members.Member.Learner bool
Report.Etcd.Members.Member.Name string
Report.Etcd.Members.Member.PeerURLs []string
Report.Etcd.Members.Name string
Report.Etcd.Members.PeerURLs []string
Report.Etcd.Members.Quota int64
Report.Etcd.Members.Result string
Report.Etcd.Members.Role string
Report.Etcd.Members.Version string
Report.Etcd.Members.Via string
Report.Etcd.Views []struct
Report.Etcd.Views.ClusterID uint64
Report.Etcd.Views.Confirmed bool
Report.Etcd.Views.Holders []string
Report.Etcd.Views.Members []struct
Report.Etcd.Views.Members.ClientURLs []string
Report.Etcd.Views.Members.ID uint64
Report.Etcd.Views.Members.Learner bool
Report.Etcd.Views.Members.Name string
Report.Etcd.Views.Members.PeerURLs []string
Report.Etcd.Voters int
Report.FaultTolerance int
Report.Findings []struct
Report.Findings.Check string
Report.Findings.Hint string
Report.Findings.Message string
Report.Findings.Severity string
Report.Findings.Subject string
Report.Findings.Symptoms []string
Report.Kind string
Report.Nodes []struct
Report.Nodes.APIServer string
Report.Nodes.Address string
Report.Nodes.Certificate *struct
Report.Nodes.Certificate.Name string
Report.Nodes.Certificate.NotAfter time.Time
Report.Nodes.Certificate.Served bool
Report.Nodes.ControllerManager string
Report.Nodes.Created time.Time
Report.Nodes.Etcd string
Report.Nodes.EtcdRole string
Report.Nodes.Kubelet string
Report.Nodes.Machine string
Report.Nodes.Name string
Report.Nodes.Scheduler string
Report.Nodes.Version string
Report.Nodes.Zone string
Report.NotRead []string
Report.Operation *struct
Report.Operation.Actor string
Report.Operation.Command string
Report.Operation.Running bool
Report.Operation.Started time.Time
Report.Operation.Summary string
Report.Status string
Report.Target struct
Report.Target.Context string
Report.Target.Name string
Report.Target.Namespace string
Report.Target.Server string
Report.Time time.Time
`

func TestReportKeepsItsReleasedFields(t *testing.T) {
	shapes := map[string]string{}
	collectFields(shapes, "Report", reflect.TypeFor[health.Report]())
	for line := range strings.Lines(strings.TrimSpace(releasedFields)) {
		path, released, _ := strings.Cut(strings.TrimSpace(line), " ")
		if shapes[path] != released {
			t.Errorf("%s was released as %s, and is now %q", path, released, shapes[path])
		}
	}
}

// collectFields records the shape of t at path, and of every field below it.
func collectFields(shapes map[string]string, path string, t reflect.Type) {
	wrappers := map[reflect.Kind]string{reflect.Pointer: "*", reflect.Slice: "[]"}
	for wrappers[t.Kind()] != "" {
		shapes[path] += wrappers[t.Kind()]
		t = t.Elem()
	}
	if t == reflect.TypeFor[time.Time]() {
		shapes[path] += t.String()
		return
	}
	shapes[path] += t.Kind().String()
	if t.Kind() != reflect.Struct {
		return
	}
	for _, field := range reflect.VisibleFields(t) {
		if field.IsExported() {
			collectFields(shapes, path+"."+field.Name, field.Type)
		}
	}
}
