package capi

import (
	"fmt"
	"testing"
)

func TestAPIPorts(t *testing.T) {
	const bound = "spec: {kubeadmConfigSpec: {initConfiguration: {localAPIEndpoint: {bindPort: 8443}}," +
		" joinConfiguration: {controlPlane: {localAPIEndpoint: {bindPort: 8443}}}}}"
	for _, test := range []struct{ clusterObject, kcp, want string }{
		{"", "", "[6443]"},
		{"spec: {clusterNetwork: {apiServerPort: 443}}", "", "[443 6443]"},
		{"spec: {clusterNetwork: {apiServerPort: 443}}", bound, "[8443]"},
	} {
		got := apiPorts(parse(t, kindCluster, test.clusterObject), parse(t, kindControlPlane, test.kcp))
		if fmt.Sprint(got) != test.want {
			t.Errorf("%+v: %v", test, got)
		}
	}
}

func TestAMachineWithNoInternalIPHasOtherAddresses(t *testing.T) {
	const status = "status: {addresses: [{type: InternalDNS, address: m.internal}," +
		" {type: ExternalIP, address: 192.0.2.1}]}"
	got := describeMachine(parse(t, kindMachine, status)).OtherAddresses
	if fmt.Sprint(got) != "[192.0.2.1 m.internal]" {
		t.Error(got)
	}
}
