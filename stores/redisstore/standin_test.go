package redisstore_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/testkit/testserver/testredis"
)

// A standIn is a proxy that sends each script to the shard of its first key, as
// Envoy does, and knows no other command.
type standIn struct {
	addr    string
	servers []*testredis.Server
	clients []*redis.Client
	// shards is how many of the servers it uses.
	shards atomic.Uint32
	// answer, if it returns anything but nil, replies in place of the shards.
	answer atomic.Pointer[func(command []string) any]
}

func newStandIn(t *testing.T, servers int) *standIn {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	p := &standIn{addr: listener.Addr().String()}
	for range servers {
		server := testredis.Start(t)
		p.servers = append(p.servers, server)
		p.clients = append(p.clients, clientOf(t, redis.Options{Addr: server.Addr, Protocol: 2, MaxRetries: -1, ReadTimeout: long}))
	}
	p.shards.Store(uint32(servers))
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go p.serve(conn)
		}
	}()
	return p
}

func (p *standIn) client(t *testing.T) *redis.Client { return clientOf(t, redis.Options{Addr: p.addr}) }

func (p *standIn) answerWith(answer func(command []string) any) { p.answer.Store(&answer) }

func (p *standIn) serve(conn net.Conn) {
	defer conn.Close()
	for in := bufio.NewReader(conn); ; {
		command, err := readCommand(in)
		if err != nil {
			return
		}
		if _, err := conn.Write(appendReply(nil, p.replyTo(command))); err != nil {
			return
		}
	}
}

func (p *standIn) replyTo(command []string) any {
	if answer := p.answer.Load(); answer != nil {
		if reply := (*answer)(command); reply != nil {
			return reply
		}
	}
	if keysOf(command) == 0 {
		return fmt.Errorf("ERR unknown command '%s'", command[0])
	}
	args := make([]any, len(command))
	for i, arg := range command {
		args[i] = arg
	}
	reply, err := p.clients[crc32.ChecksumIEEE([]byte(command[3]))%p.shards.Load()].Do(context.Background(), args...).Result()
	if err != nil && !errors.Is(err, redis.Nil) {
		return err
	}
	return reply
}

// keysOf returns how many keys a script has, and 0 for any other command.
func keysOf(command []string) (keys int) {
	if strings.HasPrefix(command[0], "eval") {
		keys, _ = strconv.Atoi(command[2])
	}
	return keys
}

func readCommand(in *bufio.Reader) (command []string, err error) {
	var count, size int
	for _, err = fmt.Fscanf(in, "*%d\r\n", &count); err == nil && len(command) < count; {
		if _, err = fmt.Fscanf(in, "$%d\r\n", &size); err == nil {
			arg := make([]byte, size+2)
			_, err = io.ReadFull(in, arg)
			command = append(command, string(arg[:size]))
		}
	}
	return command, err
}

func appendReply(out []byte, reply any) []byte {
	switch reply := reply.(type) {
	case error:
		return fmt.Appendf(out, "-%v\r\n", reply)
	case string:
		return fmt.Appendf(out, "$%d\r\n%s\r\n", len(reply), reply)
	case int64:
		return fmt.Appendf(out, ":%d\r\n", reply)
	case []any:
		out = fmt.Appendf(out, "*%d\r\n", len(reply))
		for _, part := range reply {
			out = appendReply(out, part)
		}
		return out
	default:
		return append(out, "$-1\r\n"...)
	}
}
