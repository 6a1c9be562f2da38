package capi

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"path"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// listTimeout allows for a list of many thousand Machines.
const listTimeout = 2 * time.Minute

// ClusterGroups is a Cluster with all its machines.
type ClusterGroups struct {
	*Cluster
	Groups []cluster.Group
}

// ListGroups reads the Clusters of a namespace, or of all if it is empty, in six lists however many there are.
func (m *Management) ListGroups(ctx context.Context, namespace, selector string) ([]ClusterGroups, error) {
	return m.listGroups(ctx, namespace, "", func(ctx context.Context) ([]object, error) {
		return m.collect(ctx, kindCluster, namespace, selector)
	})
}

// Groups reads all of the Cluster's machines.
func (c *Cluster) Groups(ctx context.Context) ([]cluster.Group, error) {
	found, err := c.listGroups(ctx, c.Namespace, clusterLabel+"="+c.Name, func(ctx context.Context) ([]object, error) {
		o, err := c.get(ctx, kindCluster, c.Namespace, c.Name)
		return []object{o}, err
	})
	if err != nil {
		return nil, err
	}
	c.applyNodeAges(found[0].Groups)
	return found[0].Groups, nil
}

func (m *Management) listGroups(
	ctx context.Context, namespace, ofClusters string, clusters func(context.Context) ([]object, error),
) ([]ClusterGroups, error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	var (
		all      []object
		owners   [4][]object
		machines []machineInfo
	)
	reads, reading := errgroup.WithContext(ctx)
	reads.Go(func() (err error) { all, err = clusters(reading); return err })
	ownerKinds := []string{kindControlPlane, cluster.KindMachineDeployment, cluster.KindMachineSet, kindHealthCheck}
	for i, kind := range ownerKinds {
		reads.Go(func() (err error) { owners[i], err = m.collect(reading, kind, namespace, ofClusters); return err })
	}
	reads.Go(func() error {
		return m.each(reading, kindMachine, namespace, ofClusters, func(o object) {
			machines = append(machines, newMachineInfo(o))
		})
	})
	if err := reads.Wait(); err != nil {
		return nil, err
	}
	byCluster := map[string]*clusterObjects{}
	results := make([]ClusterGroups, len(all))
	for _, o := range all {
		byCluster[o.key()] = &clusterObjects{
			clusterObject: o,
			version:       m.Version,
		}
	}
	for _, objects := range owners {
		for _, o := range objects {
			f := byCluster[o.GetNamespace()+"/"+o.GetLabels()[clusterLabel]]
			if f != nil {
				f.owners = append(f.owners, o)
			}
		}
	}
	for _, machine := range machines {
		f := byCluster[machine.clusterKey]
		if f != nil {
			f.machines = append(f.machines, machine)
		}
	}
	for i, o := range all {
		results[i] = ClusterGroups{Cluster: m.cluster(o), Groups: byCluster[o.key()].groups()}
		results[i].describeEndpoint(ctx)
	}
	return results, nil
}

func (m *Management) collect(ctx context.Context, kind, namespace, selector string) (objects []object, err error) {
	err = m.each(ctx, kind, namespace, selector, func(o object) { objects = append(objects, o) })
	return objects, err
}

// each decodes a list one item at a time, since 10,000 Machines would take a gigabyte at once. Paging would make
// the number of requests grow with the list. It is not hedged, since a long list is always slow.
func (m *Management) each(ctx context.Context, kind, namespace, selector string, use func(object)) error {
	resource := m.resource(kind)
	scope := ""
	if namespace != "" {
		scope = "namespaces/" + namespace
	}
	url := path.Join("/apis", resource.Group, resource.Version, scope, resource.Resource)
	body, err := m.API.Conn().Discovery().RESTClient().Get().AbsPath(url).
		Param("labelSelector", selector).SetHeader("Accept", "application/json").Stream(ctx)
	if err == nil {
		defer func() { _ = body.Close() }()
		err = decodeItems(body, use)
	}
	// Hosted control planes need no such kind.
	if err != nil && (kind != kindControlPlane || !apierrors.IsNotFound(err)) {
		return fmt.Errorf("list %ss: %w", kind, err)
	}
	return nil
}

func decodeItems(list io.Reader, use func(object)) error {
	decoder := json.NewDecoder(list)
	if _, err := decoder.Token(); err != nil {
		return err
	}
	for decoder.More() {
		key, err := decoder.Token()
		if err == nil && key == "items" {
			err = decodeArray(decoder, use)
		} else if err == nil {
			err = decoder.Decode(new(json.RawMessage))
		}
		if err != nil {
			return err
		}
	}
	_, err := decoder.Token() // A list that was cut short must not pass for a short one.
	return err
}

func decodeArray(decoder *json.Decoder, use func(object)) error {
	opening, err := decoder.Token()
	if err != nil || opening == nil {
		return err
	}
	for decoder.More() {
		var raw json.RawMessage
		item := &unstructured.Unstructured{}
		if err := decoder.Decode(&raw); err != nil {
			return err
		}
		if err := utiljson.Unmarshal(raw, &item.Object); err != nil {
			return err
		}
		use(object{item})
	}
	_, err = decoder.Token()
	return err
}
