// Package guard is the webhook that holds an eviction back until the pod has been handed over,
// and the leader that does the handing over.
package guard

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/kubectlcp/kubectl-cp/internal/handover"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

// shutdownDelay is how long a terminating replica keeps serving, while the apiservers learn that it is gone.
const shutdownDelay = 3 * time.Second

// Options are the guard's settings.
type Options struct {
	// Name is that of its Service, its Secret and its Lease in Namespace, and of its webhook configuration.
	Namespace, Name string
	// Identity is unique to this process.
	Identity                     string
	WebhookAddress, ProbeAddress string
	// Deadline is how long drainers wait before they force a pod out.
	Deadline time.Duration
	// StandingBudgets keeps opted-in pods from eviction while no replica answers.
	StandingBudgets bool
	Log             *slog.Logger
}

type guard struct {
	Options
	api     *kube.API
	caches  *caches
	metrics *metrics
	runner  *handover.Runner
	served  atomic.Pointer[tls.Certificate]
}

// Run serves until ctx ends.
func Run(ctx context.Context, api *kube.API, options Options) error {
	g := &guard{
		Options: options,
		api:     api,
		caches:  newCaches(api.Conn()),
		metrics: newMetrics(),
		runner:  &handover.Runner{API: api, Identity: options.Identity},
	}
	group, ctx := errgroup.WithContext(ctx)
	serving, stopServing := context.WithCancel(context.WithoutCancel(ctx))
	defer stopServing()
	context.AfterFunc(ctx, func() { time.AfterFunc(shutdownDelay, stopServing) })
	g.caches.custom = customOwners(serving, api)
	g.caches.start(serving, g.Log)

	probes := http.NewServeMux()
	probes.Handle("/metrics", g.metrics.handler())
	probes.HandleFunc("/healthz", func(http.ResponseWriter, *http.Request) {})
	probes.HandleFunc("/readyz", func(w http.ResponseWriter, _ *http.Request) {
		if !g.caches.synced() || g.served.Load() == nil || ctx.Err() != nil {
			http.Error(w, "it lacks its caches or its certificate, or is stopping", http.StatusServiceUnavailable)
		}
	})
	tlsConfig := &tls.Config{
		MinVersion:     tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return g.served.Load(), nil },
	}
	group.Go(func() error { return g.serve(serving, &http.Server{Addr: g.ProbeAddress, Handler: probes}) })
	group.Go(func() error {
		return g.serve(serving, &http.Server{Addr: g.WebhookAddress, Handler: g.webhook(), TLSConfig: tlsConfig})
	})
	group.Go(func() error {
		g.keepCertificate(ctx)
		return nil
	})
	group.Go(func() error { return g.runLeaderElection(ctx) })
	return group.Wait()
}

func (g *guard) serve(ctx context.Context, server *http.Server) (err error) {
	server.ReadHeaderTimeout = 10 * time.Second
	server.ErrorLog = slog.NewLogLogger(g.Log.Handler(), slog.LevelWarn)
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if server.TLSConfig != nil {
		err = server.ListenAndServeTLS("", "")
	} else {
		err = server.ListenAndServe()
	}
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return fmt.Errorf("serve on %s: %w", server.Addr, err)
}

// runLeaderElection rejoins the election after losing the lead, since every replica keeps serving the webhook.
func (g *guard) runLeaderElection(ctx context.Context) error {
	for ctx.Err() == nil {
		elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
			Lock: &resourcelock.LeaseLock{
				LeaseMeta:  metav1.ObjectMeta{Namespace: g.Namespace, Name: g.Name},
				Client:     g.api.Conn().CoordinationV1(),
				LockConfig: resourcelock.ResourceLockConfig{Identity: g.Identity},
			},
			LeaseDuration:   15 * time.Second,
			RenewDeadline:   10 * time.Second,
			RetryPeriod:     2 * time.Second,
			ReleaseOnCancel: true,
			Callbacks:       leaderelection.LeaderCallbacks{OnStartedLeading: g.lead, OnStoppedLeading: func() {}},
		})
		if err != nil {
			return err
		}
		elector.Run(ctx)
	}
	return nil
}
