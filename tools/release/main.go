// Command release writes the archives, the krew index and the container image. Equal sources give equal bytes.
package main

import (
	"debug/buildinfo"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// program is the one binary. It has this name since kubectl could never reach a kubectl-cp.
const program = "clusterctl-cp"

type release struct {
	root, out string
	// version is what Go has stamped into the binaries: the commit's tag, or else a pseudo-version.
	version string
	builds  []build
}

type build struct {
	os, arch string
	binary   []byte
}

func main() {
	log.SetFlags(0)
	var r release
	flag.StringVar(&r.root, "root", "../..", "the repository")
	flag.StringVar(&r.out, "out", "", "the directory to write to")
	platforms := flag.String("platforms", "", "OS/ARCH pairs, between spaces")
	baseURL := flag.String("base-url", "", "where the archives will be served")
	name := flag.String("image", "", "write an image of this name, and no archives")
	flag.Parse()

	err := r.compile(strings.Fields(*platforms))
	if err == nil && *name != "" {
		err = r.writeImage(*name)
	} else if err == nil {
		err = r.writeArchives(*baseURL)
	}
	if err != nil {
		log.Fatal("release: ", err)
	}
}

func (r *release) compile(platforms []string) error {
	scratch, err := os.MkdirTemp("", "kubectl-cp-release")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	for _, platform := range platforms {
		system, arch, _ := strings.Cut(platform, "/")
		file := filepath.Join(scratch, system+"-"+arch)
		cmd := exec.Command("go", "-C", r.root, "build",
			"-buildvcs=auto", "-trimpath", "-ldflags=-s -w", "-o", file, "./cmd/kubectl-cp")
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS="+system, "GOARCH="+arch)
		cmd.Stderr = os.Stderr
		if err := cmd.Run(); err != nil {
			return fmt.Errorf("build for %s: %w", platform, err)
		}
		info, err := buildinfo.ReadFile(file)
		if err != nil {
			return err
		}
		binary, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		r.builds = append(r.builds, build{os: system, arch: arch, binary: binary})
		r.version = strings.Replace(info.Main.Version, "(devel)", "v0.0.0-devel", 1)
	}
	if len(r.builds) == 0 {
		return fmt.Errorf("no platform is named")
	}
	return nil
}

func (r *release) write(name string, content []byte) error {
	path := filepath.Join(r.out, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	fmt.Println(path)
	return os.WriteFile(path, content, 0o644)
}
