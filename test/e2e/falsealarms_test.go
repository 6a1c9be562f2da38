//go:build e2e

package e2e

import (
	"context"
	"io"
	"net"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/test/lab"
)

// TestNoFalseAlarm checks a healthy cluster under conditions that make answers late. Unknown is allowed.
func TestNoFalseAlarm(t *testing.T) {
	soakOnly(t)
	r := shared(t, lab.Kubeadm)
	w := r.etcdAccess()
	r.diagnoses("", "Healthy")
	r.step("with every core saturated", func(r rig) {
		var done atomic.Bool
		defer done.Store(true)
		for range runtime.NumCPU() {
			go func() {
				for !done.Load() { //nolint:revive // It is there to burn the core.
				}
			}()
		}
		r.neverUnhealthy(w.each()...)
	})
	r.step("with 150 ms of delay", func(r rig) {
		address := r.delayed("lb:6443", 150*time.Millisecond)
		far := " --no-shortcuts --tls-server-name kubernetes --server https://" + address
		r.neverUnhealthy(far, far+w.certificates)
	})
}

// neverUnhealthy makes 200 checks, several at a time, with each set of flags in turn.
func (r rig) neverUnhealthy(flags ...string) {
	const runs = 200
	// More would queue so many execs in one pod that the shim of the lab's containerd 1.6.20 deadlocks.
	const atOnce = 3
	verdicts := map[health.Status]int{}
	var running []*process
	for i := 0; i < runs || len(running) > 0; i++ {
		if i < runs {
			running = append(running, r.startReports(flags[i%len(flags)])...)
		}
		if len(running) == atOnce || i >= runs {
			r.tally(verdicts, running[0].report())
			running = running[1:]
		}
	}
	r.Log(verdicts)
	if verdicts[health.Healthy] < runs/2 { // A check that gives up at once would never be wrong either.
		r.Errorf("too few could tell: %v", verdicts)
	}
}

func (r rig) tally(verdicts map[health.Status]int, report health.Report) {
	verdicts[report.Status]++
	if report.Status == health.Unhealthy {
		r.Errorf("a false alarm: %+v", report.Faults())
	} else if summary(report) != string(health.Healthy) {
		r.Log(summary(report))
	}
}

// delayed returns a loopback address that leads to a lab host, with every round trip longer by delay.
func (r rig) delayed(target string, delay time.Duration) string {
	listener, err := r.lab.Listen()
	r.must(err)
	r.Cleanup(func() { _ = listener.Close() })
	relay := func(near net.Conn) {
		defer func() { _ = near.Close() }()
		time.Sleep(delay) // TCP's own handshake.
		far, err := r.lab.DialContext(context.Background(), "tcp", target)
		if err != nil {
			return
		}
		go func() {
			_, _ = io.Copy(far, near)
			_ = far.Close()
		}()
		copyLater(near, far, delay)
	}
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			go relay(near)
		}
	}()
	return listener.Addr().String()
}

// copyLater delays each byte, and does not limit the bandwidth.
func copyLater(to io.Writer, from io.Reader, delay time.Duration) {
	type chunk struct {
		data []byte
		due  time.Time
	}
	chunks := make(chan chunk, 1024)
	go func() {
		defer close(chunks)
		for {
			data := make([]byte, 16<<10)
			n, err := from.Read(data)
			chunks <- chunk{data[:n], time.Now().Add(delay)}
			if err != nil {
				return
			}
		}
	}()
	for c := range chunks {
		time.Sleep(time.Until(c.due))
		_, _ = to.Write(c.data) // Once the client has gone, the other direction closes the source.
	}
}
