//go:build linux

// Command kubevip stands in for kube-vip in ARP mode. It reads kube-vip's environment variables and competes for the
// same Lease, through its own node's apiserver. The holder has the address, and announces it.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

const announceEvery = 3 * time.Second

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

// run returns when the Lease is lost or has been released. As with kube-vip, the kubelet then starts a new process.
func run(ctx context.Context) error {
	config, err := electionConfig()
	if err != nil {
		return err
	}
	address := net.ParseIP(os.Getenv("address")).To4()
	if address == nil {
		return errors.New("the variable address must hold an IPv4 address")
	}
	link, err := net.InterfaceByName(os.Getenv("vip_interface"))
	if err != nil {
		return fmt.Errorf("vip_interface: %w", err)
	}
	vip := virtualIP{address: address, link: link}
	// A process that was killed has left the address behind.
	vip.remove()
	config.Callbacks = leaderelection.LeaderCallbacks{OnStartedLeading: vip.hold, OnStoppedLeading: vip.remove}
	elector, err := leaderelection.NewLeaderElector(config)
	if err != nil {
		return err
	}
	elector.Run(ctx)
	return nil
}

func electionConfig() (leaderelection.LeaderElectionConfig, error) {
	config := leaderelection.LeaderElectionConfig{ReleaseOnCancel: true}
	for name, field := range map[string]*time.Duration{
		"vip_leaseduration": &config.LeaseDuration,
		"vip_renewdeadline": &config.RenewDeadline,
		"vip_retryperiod":   &config.RetryPeriod,
	} {
		duration, err := time.ParseDuration(os.Getenv(name) + "s")
		if err != nil {
			return config, fmt.Errorf("%s: %w", name, err)
		}
		*field = duration
	}
	api, err := clientcmd.BuildConfigFromFlags("https://kubernetes:"+os.Getenv("port"), "/etc/kubernetes/admin.conf")
	if err != nil {
		return config, err
	}
	client, err := coordinationv1.NewForConfig(api)
	config.Lock = &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: os.Getenv("cp_namespace"), Name: os.Getenv("vip_leasename")},
		Client:     client,
		LockConfig: resourcelock.ResourceLockConfig{Identity: os.Getenv("vip_nodename")},
	}
	return config, err
}

type virtualIP struct {
	address net.IP
	link    *net.Interface
}

func (v virtualIP) change(verb string) error {
	out, err := exec.Command("ip", "address", verb, v.address.String()+"/32", "dev", v.link.Name).CombinedOutput()
	if err != nil {
		return fmt.Errorf("ip address %s: %w: %s", verb, err, out)
	}
	return nil
}

// remove ignores the error that ip gives when the interface does not have the address.
func (v virtualIP) remove() { _ = v.change("delete") }

func (v virtualIP) hold(ctx context.Context) {
	wait.UntilWithContext(ctx, func(context.Context) {
		if err := errors.Join(v.change("replace"), v.announce()); err != nil {
			log.Print(err)
		}
	}, announceEvery)
}
