package kube

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kubectlcp/kubectl-cp/internal/probe"
)

// pluginBackoff is how long a credential plugin that has failed is not run again. client-go would run
// it for every request, and each run may open a browser or count towards locking an account.
const pluginBackoff = 10 * time.Second

// login is what is known about the kubeconfig's credentials.
type login struct {
	mu sync.Mutex
	// obtained is true once the plugin has given credentials, until it fails.
	obtained bool
	failure  error
	failedAt time.Time
	// rejected is true if the API's latest reply was 401.
	rejected bool
}

// Login runs the kubeconfig's credential plugin, if it has one. A plugin can wait for a person,
// which must not count against a probe's deadline.
func (a *API) Login(ctx context.Context) {
	a.login.mu.Lock()
	obtained := a.login.obtained
	a.login.mu.Unlock()
	if obtained || !a.hasPlugin() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	// The plugin runs to its end whatever the context says; the reply does not matter.
	_ = a.Conn().Discovery().RESTClient().Get().AbsPath("/version").Do(ctx)
}

// LoginError returns why the latest request was not authenticated, or nil if it was.
func (a *API) LoginError() error {
	a.login.mu.Lock()
	defer a.login.mu.Unlock()
	if a.login.failure == nil && a.login.rejected {
		return &probe.LoginError{}
	}
	return a.login.failure
}

func (a *API) hasPlugin() bool { return a.config.ExecProvider != nil || a.config.AuthProvider != nil }

// sentKey marks a request's context with a flag that is set when the request leaves for the network.
type sentKey struct{}

// authenticated adds the kubeconfig's credentials to a transport. client-go reports a plugin's
// failure only as text, so it is recognised by the request never having reached the transport.
func (a *API) authenticated(config *rest.Config, transport http.RoundTripper) (http.RoundTripper, error) {
	marking := roundTripFunc(func(request *http.Request) (*http.Response, error) {
		if sent, ok := request.Context().Value(sentKey{}).(*atomic.Bool); ok {
			sent.Store(true)
		}
		return transport.RoundTrip(request)
	})
	wrapped, err := rest.HTTPWrappersForConfig(config, marking)
	if err != nil {
		return nil, err
	}
	return roundTripFunc(func(request *http.Request) (*http.Response, error) {
		if err := a.login.recentFailure(); err != nil {
			return nil, err
		}
		var sent atomic.Bool
		response, err := wrapped.RoundTrip(request.WithContext(context.WithValue(request.Context(), sentKey{}, &sent)))
		if err != nil && !sent.Load() && a.hasPlugin() {
			return nil, a.login.pluginFailed(err)
		}
		// A process behind the apiserver's proxy answers 401 to the apiserver, and not to us.
		relayed := strings.Contains(request.URL.Path, "/proxy/")
		a.login.noteSent(err == nil && response.StatusCode == http.StatusUnauthorized && !relayed)
		return response, err
	}), nil
}

func (l *login) recentFailure() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.failedAt) < pluginBackoff {
		return l.failure
	}
	return nil
}

func (l *login) pluginFailed(err error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.obtained = false
	l.failure = &probe.LoginError{Plugin: err}
	l.failedAt = time.Now()
	return l.failure
}

// noteSent records a request that had credentials.
func (l *login) noteSent(rejected bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.obtained = true
	l.failure = nil
	l.rejected = rejected
}
