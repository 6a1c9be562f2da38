package kube

import (
	"context"
	"slices"

	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
)

// serviceWithout returns the EndpointSlice of the kubernetes Service less the addresses.
// It returns nil if the slice lists none of them, or nothing else.
func (c *Conn) serviceWithout(ctx context.Context, addresses []string) (*discoveryv1.EndpointSlice, error) {
	slice, err := c.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault).Get(ctx, "kubernetes", metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	before := len(slice.Endpoints)
	slice.Endpoints = slices.DeleteFunc(slice.Endpoints, func(e discoveryv1.Endpoint) bool {
		return slices.ContainsFunc(e.Addresses, func(address string) bool {
			return slices.Contains(addresses, address)
		})
	})
	if len(slice.Endpoints) == before || len(slice.Endpoints) == 0 {
		return nil, nil
	}
	return slice, nil
}

// InService reports whether the kubernetes Service, by which pods reach the API, still leads to
// one of the addresses although it has another to lead to.
func (c *Conn) InService(ctx context.Context, addresses []string) (bool, error) {
	slice, err := c.serviceWithout(ctx, addresses)
	return slice != nil, err
}

// RemoveFromService takes the addresses out of the kubernetes Service, unless it has no other.
// The apiservers put back each address that has a lease in etcd.
func (c *Conn) RemoveFromService(ctx context.Context, addresses []string) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		slice, err := c.serviceWithout(ctx, addresses)
		if slice == nil {
			return err
		}
		options := metav1.UpdateOptions{FieldManager: FieldManager}
		_, err = c.DiscoveryV1().EndpointSlices(slice.Namespace).Update(ctx, slice, options)
		return err
	})
}

// SetLogVerbosity sets the -v of one apiserver until it ends. That takes --profiling, which is on by default.
func (a *API) SetLogVerbosity(ctx context.Context, apiServer DirectEndpoint, level string) error {
	conn, err := a.connect(apiServer)
	if err != nil {
		return err
	}
	defer conn.transport.CloseIdleConnections()
	return conn.CoreV1().RESTClient().Put().AbsPath("/debug/flags/v").Body([]byte(level)).MaxRetries(0).Do(ctx).Error()
}
