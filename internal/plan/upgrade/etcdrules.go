package upgrade

import (
	"cmp"
	"fmt"
	"strings"
)

// etcdPrerequisite returns the patch release that every member must run before any goes to the minor, and why.
func etcdPrerequisite(minor string) (release, why string) {
	switch minor {
	case "3.6":
		return "3.5.32", "members that were removed can return, and promoted ones turn back into learners"
	case "3.7":
		return "3.6.11", "etcd's upgrade guide does not support it"
	}
	return "", ""
}

// EtcdRule is an upgrade that etcd forbids, and that kubeadm would carry out all the same.
type EtcdRule struct {
	Reason string
	// Detour is the version to go to first.
	Detour string
}

func (r *EtcdRule) Error() string { return r.Reason }

// CheckEtcd returns the rule that keeps a member from going from one version to another, or nil.
func CheckEtcd(from, to string) *EtcdRule {
	switch behind := minorsBehind(from, to); {
	case behind > 1:
		next := fmt.Sprintf("%d.%d", parse(from).Major(), parse(from).Minor()+1)
		detour, _ := etcdPrerequisite(minorOf(to))
		if minorOf(detour) != next {
			detour = next + ".PATCH"
		}
		return &EtcdRule{fmt.Sprintf("etcd goes one minor release at a time, not from %s to %s", from, to), detour}
	case behind == 1:
		release, why := etcdPrerequisite(minorOf(to))
		if isOlder(from, release) {
			const reason = "etcd %s must first go to %s or later before it goes to %s, or else %s"
			return &EtcdRule{fmt.Sprintf(reason, from, release, minorOf(to), why), release}
		}
	}
	return nil
}

// kubeadmsEtcd returns the minor release of etcd that kubeadm gives a version of Kubernetes, if that is known.
func kubeadmsEtcd(kubernetes string) string {
	switch {
	case !tablesCover(kubernetes):
		return ""
	case isOlder(kubernetes, "1.34"):
		return "3.5"
	case isOlder(kubernetes, "1.37"):
		return "3.6"
	}
	return "3.7"
}

// etcdTarget returns the version, or only the minor release, that the members are to reach. It is empty if they stay
// as they are, or if only the new kubeadm can tell.
func etcdTarget(r Request, survey Survey, external bool) string {
	if external || r.To == "" {
		return r.Etcd
	}
	return cmp.Or(r.Etcd, survey.EtcdPin, kubeadmsEtcd(r.To))
}

// EtcdTag returns the tag of etcd's image for a version. kubeadm's images count their builds, from 0.
func EtcdTag(release string) string {
	if release == "" || strings.Contains(release, "-") || strings.HasPrefix(release, "v") {
		return release
	}
	return release + "-0"
}
