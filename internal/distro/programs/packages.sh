#!/bin/sh
# Fetches or installs Kubernetes $3 with the host's package manager. $1 is "fetch" or "install", and $2 the upgrade's
# directory. Only those of kubeadm, kubelet and kubectl that are installed as packages are touched.
set -e
action=$1 dir=$2 version=${3#v}
minor=${version%.*}

# Each minor release has a repository of its own. Mirrors write its path with or without the colons.
follow_minor() {
	for file; do
		[ -f "$file" ] || continue
		grep -qE 'core:?/stable:?/v1\.[0-9]+' "$file" || continue
		sed -i --follow-symlinks -E "s,(core:?/stable:?/v)1\.[0-9]+,\\1$minor,g" "$file"
	done
}

missing() {
	echo "no repository of $1 has $2 $version; check that one serves Kubernetes $minor" >&2
	exit 1
}

apt_() { DEBIAN_FRONTEND=noninteractive apt-get -qq -y -o DPkg::Lock::Timeout=300 "$@" </dev/null >/dev/null; }

apt_packages() {
	for name in kubeadm kubelet kubectl; do
		[ "$(dpkg-query -W -f '${db:Status-Status}' "$name" 2>/dev/null)" = installed ] || [ "$name" != kubectl ] ||
			continue
		full=$(apt-cache madison "$name" | tr -d ' ' | cut -d'|' -f2 | grep -m 1 "^$version-") || missing apt "$name"
		echo "$name=$full"
	done
}

apt_fetch() {
	# Without a hold, an unattended upgrade would install from the new repository before its time.
	dpkg-query -W -f '${db:Status-Status} ${Package}\n' kubeadm kubelet kubectl 2>/dev/null |
		sed -n 's/^installed //p' | xargs -r apt-mark hold >/dev/null
	follow_minor /etc/apt/sources.list /etc/apt/sources.list.d/*.list /etc/apt/sources.list.d/*.sources
	# Another repository may be down. Whether ours has answered shows next.
	apt_ update || true
	packages=$(apt_packages)
	# shellcheck disable=SC2086 # Each package is a word.
	apt_ install --download-only --allow-change-held-packages $packages
	for package in $packages; do
		name=${package%%=*}
		[ "$name" != kubectl ] || continue
		cached=/var/cache/apt/archives/${name}_${package#*=}_$(dpkg --print-architecture).deb
		if [ ! -f "$cached" ]; then
			(cd "$work" && apt_ -o APT::Sandbox::User=root download "$package")
			cached=$(echo "$work/${name}_"*.deb)
		fi
		dpkg-deb --fsys-tarfile "$cached" | tar -xO "./usr/bin/$name" >"$work/$name"
	done
}

apt_install() {
	packages=$(apt_packages)
	status=0
	# shellcheck disable=SC2086 # Each package is a word.
	apt_ install --allow-change-held-packages -o Dpkg::Options::=--force-confold $packages || status=$?
	for package in $packages; do apt-mark hold "${package%%=*}" >/dev/null; done
	return $status
}

# dnf 4 calls every repository "all", and dnf 5 "*". The plugin's locks would hide the new version.
dnf_() { dnf -q -y '--setopt=disable_excludes=all,*' --disableplugin=versionlock "$@" </dev/null >/dev/null; }

dnf_names() {
	echo kubeadm kubelet
	if rpm -q kubectl >/dev/null; then echo kubectl; fi
}

dnf_fetch() {
	follow_minor /etc/yum.repos.d/*.repo
	mkdir -p "$dir/rpm"
	for name in $(dnf_names); do
		if rpm -q "$name-$version" >/dev/null; then
			cp "/usr/bin/$name" "$work/$name"
			continue
		fi
		dnf_ --refresh install --downloadonly --destdir "$dir/rpm" "$name-$version" || missing dnf "$name"
		[ "$name" = kubectl ] ||
			cat "$dir/rpm/$name-$version"-*.rpm | rpm2archive - | tar -xzO "./usr/bin/$name" >"$work/$name"
	done
}

dnf_install() {
	locks=$(dnf -q versionlock list 2>/dev/null </dev/null) || locks=
	set --
	for file in "$dir"/rpm/*.rpm; do if [ -f "$file" ]; then set -- "$@" "$file"; fi; done
	locked=$(for name in $(dnf_names); do case $locks in *"$name"*) echo "$name" ;; esac; done)
	for name in $locked; do dnf -q versionlock delete "$name" </dev/null >/dev/null; done
	status=0
	if [ $# -gt 0 ]; then dnf_ --setopt=localpkg_gpgcheck="$(gpgcheck)" install "$@" || status=$?; fi
	for name in $locked; do dnf -q versionlock add "$name" </dev/null >/dev/null; done
	return $status
}

# A package from a file is checked as one from its repository would be.
gpgcheck() {
	if grep -lsE 'core:?/stable:?/v1\.' /etc/yum.repos.d/*.repo | xargs -r grep -qs '^gpgcheck *= *1'; then
		echo 1
	else
		echo 0
	fi
}

kubelet=$(readlink -f "$(command -v kubelet)")
if dpkg-query -S "$kubelet" >/dev/null 2>&1; then
	manager=apt
elif rpm -qf "$kubelet" >/dev/null 2>&1; then
	manager=dnf
else
	echo "$kubelet belongs to no package" >&2
	exit 1
fi
work=$(mktemp -d "$dir/.packages.XXXXXX")
trap 'rm -rf "$work"' EXIT
"${manager}_$action"
for name in kubeadm kubelet; do
	if [ -f "$work/$name" ]; then install -m 755 "$work/$name" "$dir/bin/$name"; fi
done
