package main

import (
	"errors"
	"io"
	"log"
	"net"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"
)

const (
	// Short enough for some faults to outlast it.
	sessionTimeout = 4 * time.Second
	redialPause    = 30 * time.Millisecond
)

// dialer takes the members in turn, without the second that the client would wait between rounds.
type dialer struct {
	members []string
	next    int
	socket  atomic.Pointer[net.Conn]
}

func newDialer(members []string, first int) *dialer {
	return &dialer{members: members, next: first}
}

func (d *dialer) connect() *zk.Conn {
	conn, _, err := zk.Connect(d.members, sessionTimeout,
		zk.WithHostProvider(d), zk.WithDialer(d.dial), zk.WithLogger(log.New(io.Discard, "", 0)))
	must(err)
	return conn
}

// hangUp makes the client take its session to the next member.
func (d *dialer) hangUp() {
	if socket := d.socket.Load(); socket != nil {
		(*socket).Close()
	}
}

func (d *dialer) dial(network, address string, timeout time.Duration) (net.Conn, error) {
	// Only a prompt move can find the next member behind the last.
	if len(d.members) == 1 || d.next%len(d.members) == 0 {
		time.Sleep(redialPause)
	}
	socket, err := net.DialTimeout(network, address, timeout)
	if err == nil {
		d.socket.Store(&socket)
	}
	return socket, err
}

func (d *dialer) Init([]string) error { return nil }
func (d *dialer) Len() int            { return len(d.members) }
func (d *dialer) Connected()          {}

func (d *dialer) Next() (string, bool) {
	d.next++
	return d.members[d.next%len(d.members)], false
}

// mustBeLoss ends the program on an error that no fault explains.
func mustBeLoss(err error) {
	var network net.Error
	switch err {
	case zk.ErrConnectionClosed, zk.ErrSessionExpired, zk.ErrSessionMoved:
	default:
		if !errors.As(err, &network) {
			log.Fatalf("unexpected error: %v", err)
		}
	}
}
