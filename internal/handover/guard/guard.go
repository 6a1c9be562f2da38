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

// lameDuck is how long a replica that is told to stop goes on answering, while apiservers learn of it.
const lameDuck = 3 * time.Second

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
	g := &guard{Options: options, api: api, caches: newCaches(api.Conn()), metrics: newMetrics(), runner: &handover.Runner{API: api, Identity: options.Identity}}
	all, ctx := errgroup.WithContext(ctx)
	serving, stopServing := context.WithCancel(context.WithoutCancel(ctx))
	defer stopServing()
	context.AfterFunc(ctx, func() { time.AfterFunc(lameDuck, stopServing) })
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
	all.Go(func() error { return g.serve(serving, &http.Server{Addr: g.ProbeAddress, Handler: probes}) })
	all.Go(func() error {
		return g.serve(serving, &http.Server{Addr: g.WebhookAddress, Handler: g.webhook(), TLSConfig: &tls.Config{
			MinVersion: tls.VersionTLS12, GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return g.served.Load(), nil },
		}})
	})
	all.Go(func() error { g.keepCertificate(ctx); return nil })
	all.Go(func() error { return g.campaign(ctx) })
	return all.Wait()
}

func (g *guard) serve(ctx context.Context, server *http.Server) (err error) {
	server.ReadHeaderTimeout, server.ErrorLog = 10*time.Second, slog.NewLogLogger(g.Log.Handler(), slog.LevelWarn)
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

// campaign stands again after a lost election, since the replica goes on answering in any case.
func (g *guard) campaign(ctx context.Context) error {
	for ctx.Err() == nil {
		elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
			Lock: &resourcelock.LeaseLock{
				LeaseMeta: metav1.ObjectMeta{Namespace: g.Namespace, Name: g.Name}, Client: g.api.Conn().CoordinationV1(),
				LockConfig: resourcelock.ResourceLockConfig{Identity: g.Identity},
			},
			LeaseDuration: 15 * time.Second, RenewDeadline: 10 * time.Second, RetryPeriod: 2 * time.Second, ReleaseOnCancel: true,
			Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: g.lead, OnStoppedLeading: func() {}},
		})
		if err != nil {
			return err
		}
		elector.Run(ctx)
	}
	return nil
}
