package transport

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"time"

	"golang.org/x/crypto/ssh"
)

// superviseScript runs ssh so that it lives exactly as long as we need it. Ctrl-C and a hangup must not end it,
// because the step in progress is still to be finished or undone. But when its input closes, as it does even if we
// are killed, the directory is removed and ssh is ended. A line of input says that ssh has already exited.
const superviseScript = `dir=$1 victim=${2:-$$}; shift 2
trap '' INT HUP
exec 3<&0
{ read -r exited <&3 || { rm -rf "$dir"; kill "$victim"; }; } >/dev/null 2>&1 &
exec "$@" </dev/null 3<&-`

// logInOpenSSH starts ssh as a ControlMaster, and attaches to its socket in proxy mode (PROTOCOL.mux in OpenSSH).
// ssh then relays the channels that we open, so a command or a dial starts no further process,
// and a refusal arrives with its reason code.
func (c *Client) logInOpenSSH(r *route, conn *connection, interactive bool) error {
	dir, err := c.writeConfig(r, interactive)
	if err != nil {
		return err
	}
	// Once we are attached, nobody else needs to find the socket.
	defer dir.remove()

	log := &sshLog{}
	if interactive {
		log.show = c.opts.Warn
	}
	cmd := c.masterCommand(r, dir, interactive)
	stdin, exited, err := startProcess(cmd, log)
	if err != nil {
		return err
	}
	context.AfterFunc(conn.lifetime, func() { _ = stdin.Close() })
	go func() {
		<-exited
		conn.close()
	}()

	socket := awaitSocket(conn.lifetime, dir.socket())
	if socket == nil {
		<-exited
		return log.failure(r)
	}
	context.AfterFunc(conn.lifetime, func() { _ = socket.Close() })
	proxied, channels, requests, err := ssh.NewControlClientConn(socket)
	if err != nil {
		return fmt.Errorf("%w: %s: attaching to ssh, which must be OpenSSH 7.6 or later: %w", ErrUnreachable, r, err)
	}
	conn.client = ssh.NewClient(proxied, channels, requests)
	return log.loggedIn(r)
}

func (c *Client) masterCommand(r *route, dir privateDir, interactive bool) *exec.Cmd {
	// Unattended, ssh gets a session of its own, and kill 0 ends its ProxyCommand too.
	// To prompt, it must stay in the terminal's foreground process group, which is ours.
	victim := "0"
	if interactive {
		victim = ""
	}
	args := []string{"-c", superviseScript, "kubectl-cp", string(dir), victim}
	args = append(args, c.sshPath, "-N", "-T", "-F", dir.config())
	// Only the debug log has the fingerprint of an unknown host key.
	ours := []string{"ControlMaster yes", "ControlPersist no", "ControlPath " + dir.socket(), "LogLevel DEBUG1"}
	// The inventory's options are on the command line, where they would override the file.
	for _, option := range append(ours, c.enforcedOptions(r, interactive)...) {
		args = append(args, "-o", option)
	}
	args = append(args, c.hostArguments(r)...)
	cmd := exec.CommandContext(context.Background(), "/bin/sh", append(args, "--", r.endpoint.Address)...)
	if !interactive {
		cmd.SysProcAttr = detached()
	}
	return cmd
}

// startProcess starts cmd, and closes exited when it has ended and its log is complete.
func startProcess(cmd *exec.Cmd, log io.Writer) (stdin io.WriteCloser, exited chan struct{}, err error) {
	// cmd.StdinPipe would close the pipe on exit, before superviseScript has been told.
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = reader.Close() }()
	cmd.Stdin = reader
	cmd.Stderr = log
	// A ProxyCommand may keep stderr open.
	cmd.WaitDelay = time.Second
	if err := cmd.Start(); err != nil {
		_ = writer.Close()
		return nil, nil, err
	}
	exited = make(chan struct{})
	go func() {
		_ = cmd.Wait()
		_, _ = io.WriteString(writer, "\n")
		_ = writer.Close()
		close(exited)
	}()
	return writer, exited, nil
}

// awaitSocket connects to the control socket, which ssh creates once it has logged in. It returns nil if ctx ends.
func awaitSocket(ctx context.Context, path string) net.Conn {
	for {
		if socket, err := new(net.Dialer).DialContext(ctx, "unix", path); err == nil {
			return socket
		}
		select {
		case <-time.After(5 * time.Millisecond):
		case <-ctx.Done():
			return nil
		}
	}
}
