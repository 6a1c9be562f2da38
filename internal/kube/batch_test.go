package kube

import (
	"bytes"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"
)

func TestSmallWritesTravelTogetherAndInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		conn, large := &batched{Conn: near}, bytes.Repeat([]byte("x"), batchSize)
		for _, part := range []string{"a", "b", "c"} {
			_, _ = io.WriteString(conn, part)
		}
		got := make([]byte, 2*batchSize)
		if n, _ := far.Read(got); string(got[:n]) != "abc" {
			t.Fatalf("the first batch is %q", got[:n])
		}
		_ = far.Close()
		if _, err := conn.Write(large); err == nil {
			t.Error("a write to a closed peer succeeded")
		}
		time.Sleep(batchWait)
	})
}
