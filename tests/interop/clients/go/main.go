// Usage: member HOST:PORT PATH. Plays the part described in test_members.py.
package main

import (
	"fmt"
	"log"
	"os"
	"time"

	"github.com/go-zookeeper/zk"
)

const sessionTimeout = 2 * time.Minute

func check(err error, action string) {
	if err != nil {
		log.Fatalf("%s: %v", action, err)
	}
}

func main() {
	address, path := os.Args[1], os.Args[2]
	client, _, err := zk.Connect([]string{address}, sessionTimeout, zk.WithLogInfo(false))
	check(err, "connect")
	defer client.Close()

	_, err = client.Create(path, []byte("hello"), zk.FlagEphemeral, zk.WorldACL(zk.PermAll))
	check(err, "create")
	_, _, events, err := client.GetW(path)
	check(err, "watch")
	fmt.Printf("session %x\n", uint64(client.SessionID()))

	if event := <-events; event.Type != zk.EventNodeDataChanged {
		log.Fatalf("unexpected event: %+v", event)
	}
	data, stat, err := client.Get(path)
	check(err, "read")
	fmt.Printf("changed to %s at version %d\n", data, stat.Version)
}
