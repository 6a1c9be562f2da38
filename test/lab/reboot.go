package lab

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
)

// A host reboots as any other does, with systemctl. Its systemd stops every unit and then exits, as it does in any
// container that may not reboot the machine. The lab then starts the container again, which gets a new boot ID.

// giveBootID comes before a host's own first process. The kernel has one boot ID, and the file is shown in its place.
const giveBootID = `cat /proc/sys/kernel/random/uuid >/run/boot_id
mount --bind /run/boot_id /proc/sys/kernel/random/boot_id
exec "$0"`

// capSysBoot is the number of the capability that reboot(2) and kexec_load(2) ask for.
const capSysBoot = 22

// initProcess returns the directory in /proc of a running host's first process.
func (h *Host) initProcess() (string, error) {
	text, err := os.ReadFile(h.lab.path("runc", h.Name, "state.json"))
	if err != nil {
		return "", err
	}
	var state struct {
		ID int `json:"init_process_pid"`
	}
	err = json.Unmarshal(text, &state)
	return "/proc/" + strconv.Itoa(state.ID), err
}

// CheckConfined fails unless each of three things keeps the host from rebooting the machine. It only looks.
func (h *Host) CheckConfined() error {
	process, err := h.initProcess()
	if err != nil {
		return err
	}
	own, ownErr := os.Readlink("/proc/self/ns/pid")
	its, itsErr := os.Readlink(process + "/ns/pid")
	status, statusErr := os.ReadFile(process + "/status")
	mounts, mountsErr := os.ReadFile(process + "/mounts")
	_, bounding, _ := strings.Cut(string(status), "CapBnd:\t")
	bounding, _, _ = strings.Cut(bounding, "\n")
	capabilities, parseErr := strconv.ParseUint(bounding, 16, 64)
	if err := errors.Join(ownErr, itsErr, statusErr, mountsErr, parseErr); err != nil {
		return err
	}
	_, missing := os.Stat("/proc/sysrq-trigger")
	switch {
	case own == its:
		return fmt.Errorf("host %s shares the machine's processes", h.Name)
	case capabilities&(1<<capSysBoot) != 0:
		return fmt.Errorf("host %s may get CAP_SYS_BOOT", h.Name)
	case missing == nil && !strings.Contains(string(mounts), " /proc/sysrq-trigger proc ro"):
		return fmt.Errorf("host %s can write to /proc/sysrq-trigger", h.Name)
	}
	return nil
}

// HasShutDown reports whether the host is powered on, and its systemd has exited.
func (h *Host) HasShutDown() bool {
	process, err := h.initProcess()
	if err != nil {
		return false
	}
	status, err := os.ReadFile(process + "/status")
	return err != nil || strings.Contains(string(status), "State:\tZ")
}

// RestartAfterShutdown does for the named hosts what firmware does for a machine that reboots, until ctx ends.
// It first makes sure that none of them can reboot the machine itself.
func (l *Lab) RestartAfterShutdown(ctx context.Context, names ...string) (wait func() error, err error) {
	hosts := l.named(names)
	if err := each(hosts, (*Host).CheckConfined); err != nil {
		return nil, err
	}
	ended := make(chan error, 1)
	go func() {
		ended <- each(hosts, func(h *Host) error {
			for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
				if !h.HasShutDown() {
					continue
				}
				if err := errors.Join(h.Stop(), h.Start()); err != nil {
					return err
				}
			}
			return nil
		})
	}()
	return func() error { return <-ended }, nil
}
