//go:build linux

package main

import (
	"encoding/binary"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// announce broadcasts a gratuitous ARP request, so that neighbours send the address's packets to this host.
func (v virtualIP) announce() error {
	socket, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM, 0)
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	defer func() { _ = unix.Close(socket) }()
	// The header says: Ethernet, IPv4, their address lengths, and "request". See RFC 826.
	header := []byte{0, 1, 8, 0, 6, 4, 0, 1}
	packet := slices.Concat(header, []byte(v.link.HardwareAddr), []byte(v.address), make([]byte, 6), []byte(v.address))
	broadcast := &unix.SockaddrLinklayer{
		// The kernel wants the protocol in network byte order.
		Protocol: binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ARP)),
		Ifindex:  v.link.Index,
		Halen:    6,
		Addr:     [8]byte{0xff, 0xff, 0xff, 0xff, 0xff, 0xff},
	}
	return os.NewSyscallError("sendto", unix.Sendto(socket, packet, 0, broadcast))
}
