package kube

import (
	"bytes"
	"net"
	"slices"
	"testing"
)

type recordedWrites struct {
	net.Conn
	writes [][]byte
}

func (r *recordedWrites) Write(p []byte) (int, error) {
	r.writes = append(r.writes, slices.Clone(p))
	return len(p), nil
}

func TestFramesAreSentWholeHoweverTheyAreWritten(t *testing.T) {
	data := slices.Concat([]byte{0, 0, 0, 1, 0, 0, 1, 4}, bytes.Repeat([]byte{0xff}, 260))
	fin := []byte{0, 0, 0, 1, 1, 0, 0, 0}
	stream := slices.Concat(data, fin, data)
	boundaries := []int{len(data), len(data) + len(fin), len(stream)}
	for size := 1; size <= len(stream); size++ {
		conn := &recordedWrites{}
		frames := &wholeFrames{Conn: conn}
		for piece := range slices.Chunk(stream, size) {
			if n, err := frames.Write(piece); n != len(piece) || err != nil {
				t.Fatalf("wrote %d of %d bytes: %v", n, len(piece), err)
			}
		}
		var sent []byte
		for _, write := range conn.writes {
			sent = append(sent, write...)
			if !slices.Contains(boundaries, len(sent)) {
				t.Fatalf("in pieces of %d, a write ends inside a frame, at %d", size, len(sent))
			}
		}
		if !bytes.Equal(sent, stream) {
			t.Fatalf("in pieces of %d, other bytes were sent", size)
		}
	}
}
