"""ZooKeeper's client protocol over raw sockets, able to say what no real client would."""
