package main

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

const finalizer = lab.InfrastructureGroup + "/lab"

// cloudConfig is the part of cloud-init's format that the kubeadm bootstrap provider uses by default.
type cloudConfig struct {
	Files []struct {
		Path        string `json:"path"`
		Permissions string `json:"permissions"`
		Content     string `json:"content"`
	} `json:"write_files"`
	Commands []string `json:"runcmd"`
}

func (p *provider) reconcileMachines(ctx context.Context) error {
	list, err := p.labMachines.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	var errs []error
	for _, labMachine := range list.Items {
		switch {
		case labMachine.GetDeletionTimestamp() != nil:
			errs = append(errs, p.remove(ctx, &labMachine))
		case !provisioned(&labMachine) && p.started[labMachine.GetUID()] == nil:
			errs = append(errs, p.begin(ctx, &labMachine))
		}
	}
	return errors.Join(errs...)
}

func (p *provider) remove(ctx context.Context, labMachine *item) error {
	finalizers := labMachine.GetFinalizers()
	at := slices.Index(finalizers, finalizer)
	if at < 0 {
		return nil
	}
	stop := p.started[labMachine.GetUID()]
	if stop != nil {
		stop()
		delete(p.started, labMachine.GetUID())
	}
	log.Print("destroying ", labMachine.GetName())
	if err := p.lab.Host(labMachine.GetName()).Destroy(); err != nil {
		return err
	}
	return p.setFinalizers(ctx, labMachine, slices.Delete(finalizers, at, at+1))
}

func (p *provider) setFinalizers(ctx context.Context, labMachine *item, finalizers []string) error {
	return patch(ctx, p.labMachines, labMachine, object{"metadata": object{"finalizers": finalizers}})
}

// begin starts provisioning in the background, once the Machine has its bootstrap data.
func (p *provider) begin(ctx context.Context, labMachine *item) error {
	machine, err := owner(ctx, labMachine, "Machine", p.machines)
	if err != nil || machine == nil || text(machine, "spec", "bootstrap", "dataSecretName") == "" {
		return err
	}
	clusterName := text(machine, "spec", "clusterName")
	cluster, err := p.clusters.Namespace(machine.GetNamespace()).Get(ctx, clusterName, metav1.GetOptions{})
	if err != nil || paused(cluster, machine, labMachine) {
		return err
	}
	config, err := p.bootstrapData(ctx, machine)
	if err != nil {
		return err
	}
	finalizers := labMachine.GetFinalizers()
	if !slices.Contains(finalizers, finalizer) {
		if err := p.setFinalizers(ctx, labMachine, append(finalizers, finalizer)); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	p.started[labMachine.GetUID()] = func() { cancel(); <-done }
	go func() {
		defer close(done)
		log.Print("provisioning ", labMachine.GetName())
		if err := p.provision(ctx, cluster, machine, labMachine, config); err != nil {
			log.Print(errors.Join(err, patch(ctx, p.labMachines, labMachine, failure(err.Error()))))
			return
		}
		log.Print("provisioned ", labMachine.GetName())
	}()
	return nil
}

func (p *provider) bootstrapData(ctx context.Context, machine *item) (cloudConfig, error) {
	var config cloudConfig
	name := text(machine, "spec", "bootstrap", "dataSecretName")
	secret, err := p.secrets.Namespace(machine.GetNamespace()).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return config, err
	}
	data, err := base64.StdEncoding.DecodeString(text(secret, "data", "value"))
	if err == nil {
		err = yaml.Unmarshal(data, &config)
	}
	if err != nil {
		return config, fmt.Errorf("read the bootstrap data in Secret %s: %w", name, err)
	}
	return config, nil
}

func (p *provider) provision(ctx context.Context, cluster, machine, labMachine *item, config cloudConfig) (err error) {
	var host *lab.Host
	_, controlPlane := machine.GetLabels()["cluster.x-k8s.io/control-plane"]
	hosts := p.lab.ForVersion(text(machine, "spec", "version"))
	if controlPlane {
		host, err = hosts.BootBehind(ctx, labMachine.GetName(), endpointPort(cluster))
	} else {
		host, err = hosts.Boot(ctx, labMachine.GetName())
	}
	if err != nil {
		return err
	}
	providerID := "lab://" + host.Name
	status := object{
		"initialization": object{"provisioned": true},
		"ready":          true, // v1beta1's word for it.
		"addresses": []object{
			{"type": "InternalIP", "address": host.Address},
			{"type": "Hostname", "address": host.Name},
		},
	}
	// The kubelet sets what a cloud controller would.
	flags := "--provider-id=" + providerID
	zone := text(machine, "spec", "failureDomain")
	if zone != "" {
		status["failureDomain"] = zone
		flags += " --node-labels=topology.kubernetes.io/zone=" + zone
	}
	if err := host.WriteFile("/etc/default/kubelet", []byte("KUBELET_EXTRA_ARGS="+flags+"\n"), 0o644); err != nil {
		return err
	}
	// As in a cloud, the machine counts as provisioned before it has joined.
	change := object{"spec": object{"providerID": providerID}, "status": status}
	if err := patch(ctx, p.labMachines, labMachine, change); err != nil {
		return err
	}
	return config.apply(ctx, host)
}

func (c cloudConfig) apply(ctx context.Context, host *lab.Host) error {
	for _, file := range c.Files {
		mode, err := strconv.ParseUint(file.Permissions, 8, 32)
		if err != nil {
			mode = 0o644 // cloud-init's default.
		}
		if err := host.WriteFile(file.Path, []byte(file.Content), fs.FileMode(mode)); err != nil {
			return err
		}
	}
	for _, command := range c.Commands {
		if _, err := host.Shell(ctx, command); err != nil {
			return err
		}
	}
	return nil
}
