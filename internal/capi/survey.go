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

// surveyTimeout allows for a list of many thousand Machines.
const surveyTimeout = 2 * time.Minute

// ClusterGroups is a Cluster with all its machines.
type ClusterGroups struct {
	*Cluster
	Groups []cluster.Group
}

// ListGroups reads the Clusters of a namespace, or of all if it is empty, in six lists however many there are.
func (m *Management) ListGroups(ctx context.Context, namespace, selector string) ([]ClusterGroups, error) {
	return m.survey(ctx, namespace, "", func(ctx context.Context) ([]object, error) { return m.collect(ctx, kindCluster, namespace, selector) })
}

// Groups reads all of the Cluster's machines.
func (c *Cluster) Groups(ctx context.Context) ([]cluster.Group, error) {
	found, err := c.survey(ctx, c.Namespace, clusterLabel+"="+c.Name, func(ctx context.Context) ([]object, error) {
		self, err := c.get(ctx, kindCluster, c.Namespace, c.Name)
		return []object{self}, err
	})
	if err != nil {
		return nil, err
	}
	c.applyNodeAges(found[0].Groups)
	return found[0].Groups, nil
}

func (m *Management) survey(ctx context.Context, namespace, ofClusters string, clusters func(context.Context) ([]object, error)) ([]ClusterGroups, error) {
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	var (
		all      []object
		owners   [4][]object
		machines []member
	)
	reads, reading := errgroup.WithContext(ctx)
	reads.Go(func() (err error) { all, err = clusters(reading); return err })
	for i, kind := range []string{kindControlPlane, cluster.KindMachineDeployment, cluster.KindMachineSet, kindHealthCheck} {
		reads.Go(func() (err error) { owners[i], err = m.collect(reading, kind, namespace, ofClusters); return err })
	}
	reads.Go(func() error {
		return m.each(reading, kindMachine, namespace, ofClusters, func(o object) {
			machines = append(machines, memberOf(o))
		})
	})
	if err := reads.Wait(); err != nil {
		return nil, err
	}
	families, holdings := map[string]*family{}, make([]ClusterGroups, len(all))
	for _, self := range all {
		families[self.GetNamespace()+"/"+self.GetName()] = &family{self: self, version: m.Version}
	}
	for _, objects := range owners {
		for _, o := range objects {
			if f := families[o.GetNamespace()+"/"+o.GetLabels()[clusterLabel]]; f != nil {
				f.owners = append(f.owners, o)
			}
		}
	}
	for _, machine := range machines {
		if f := families[machine.family]; f != nil {
			f.machines = append(f.machines, machine)
		}
	}
	for i, self := range all {
		holdings[i] = ClusterGroups{m.cluster(self), families[self.GetNamespace()+"/"+self.GetName()].groups()}
		holdings[i].describeEndpoint(ctx)
	}
	return holdings, nil
}

func (m *Management) collect(ctx context.Context, kind, namespace, selector string) (objects []object, err error) {
	err = m.each(ctx, kind, namespace, selector, func(o object) { objects = append(objects, o) })
	return objects, err
}

// each decodes a list an item at a time: whole, 10,000 Machines would take a gigabyte. It is not
// raced as other reads are, since a long list is always slow.
func (m *Management) each(ctx context.Context, kind, namespace, selector string, use func(object)) error {
	resource, scope := m.resource(kind), ""
	if namespace != "" {
		scope = "namespaces/" + namespace
	}
	body, err := m.API.Conn().Discovery().RESTClient().Get().AbsPath(path.Join("/apis", resource.Group, resource.Version, scope, resource.Resource)).
		Param("labelSelector", selector).SetHeader("Accept", "application/json").Stream(ctx)
	if err == nil {
		defer func() { _ = body.Close() }()
		err = decodeItems(body, use)
	}
	if err != nil && (kind != kindControlPlane || !apierrors.IsNotFound(err)) { // Hosted control planes need no such kind.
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
	if opening, err := decoder.Token(); err != nil || opening == nil {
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
	_, err := decoder.Token()
	return err
}
