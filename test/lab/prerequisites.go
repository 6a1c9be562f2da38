package lab

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// Unavailable returns nil if the lab can run on this machine, and otherwise says why not and what to do.
func Unavailable() error {
	if err := requireRoot(); err != nil {
		return err
	}
	missing := missingPrograms()
	if len(missing) > 0 {
		return fmt.Errorf("the lab needs %s on PATH: run make setup", strings.Join(missing, ", "))
	}
	given := os.Getenv("LAB_KUBERNETES_DIR")
	if given != "" {
		for _, program := range kubernetesPrograms() {
			if !exists(filepath.Join(given, program)) {
				return fmt.Errorf("LAB_KUBERNETES_DIR names %s, which has no %s", given, program)
			}
		}
		return nil
	}
	dir, err := labDir()
	if err != nil {
		return err
	}
	if condaClient() == "" && !exists(entryPath(dir, "kubernetes", kubernetesVersion())) {
		return fmt.Errorf("the lab needs Kubernetes %s: put micromamba, mamba or conda on PATH, "+
			"or unpack the release's server archive and set LAB_KUBERNETES_DIR to the directory that holds %s",
			kubernetesVersion(), strings.Join(kubernetesPrograms(), ", "))
	}
	return nil
}

func requireRoot() error {
	if runtime.GOOS != "linux" {
		return fmt.Errorf("the lab needs Linux, and this is %s: run it in a Linux virtual machine", runtime.GOOS)
	}
	if os.Geteuid() != 0 {
		return errors.New(`the lab needs root for namespaces and mounts: run it under sudo env "PATH=$PATH"`)
	}
	return nil
}

func kubernetesVersion() string {
	return strings.TrimPrefix(cmp.Or(os.Getenv("LAB_KUBERNETES_VERSION"), "1.34.3"), "v")
}

func kubernetesPrograms() []string {
	return []string{
		"kubeadm", "kubelet", "kubectl", "kube-proxy", "kube-apiserver", "kube-controller-manager", "kube-scheduler",
	}
}

func condaClient() string {
	for _, client := range []string{"micromamba", "mamba", "conda"} {
		if onPath(client) {
			return client
		}
	}
	return ""
}

func onPath(program string) bool {
	_, err := exec.LookPath(program)
	return err == nil
}

func missingPrograms() []string {
	return slices.DeleteFunc([]string{"ip", "mmdebstrap", "nft", "nsenter", "runc", "ssh-keygen"}, onPath)
}

// labDir holds the cache, the lock and the state of the running lab.
func labDir() (string, error) {
	dir := os.Getenv("LAB_DIR")
	if dir != "" {
		return filepath.Abs(dir)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("find a directory for the lab (set LAB_DIR): %w", err)
	}
	return filepath.Join(cache, "kubectl-cp", "lab"), nil
}

func repositoryRoot() (string, error) {
	start, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for dir := start; ; dir = filepath.Dir(dir) {
		if exists(filepath.Join(dir, "tools", "etcd", "go.mod")) {
			return dir, nil
		}
		if dir == filepath.Dir(dir) {
			return "", fmt.Errorf("no tools/etcd/go.mod in or above %s: run the lab from the checkout", start)
		}
	}
}
