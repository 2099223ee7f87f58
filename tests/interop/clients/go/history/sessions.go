package main

import "fmt"

type nodeVersion struct {
	node    string
	version int32
}

// versions holds, for each version that some client saw, one operation that saw it.
type versions map[nodeVersion]operation

// collectVersions checks that all clients agree on each version, and that a write explains it.
func collectVersions(history []operation) (versions, error) {
	written := map[[2]string]bool{}
	for _, op := range history {
		if op.writes() && op.Outcome != refused {
			written[[2]string{op.Node, op.Value}] = true
		}
	}
	known := versions{}
	for _, op := range history {
		if op.Outcome != done {
			continue
		}
		if op.Version > 0 && !written[[2]string{op.Node, op.Value}] {
			return nil, fmt.Errorf("nobody wrote what was read by %+v", op)
		}
		key := nodeVersion{op.Node, op.Version}
		if other, seen := known[key]; seen && (other.Value != op.Value || other.Zxid != op.Zxid) {
			return nil, fmt.Errorf("a node has two histories:\n%+v\n%+v", other, op)
		}
		known[key] = op
	}
	return known, nil
}

// checkSessions checks that a session sees no state older than one that it has seen, on any node.
func checkSessions(history []operation, known versions) error {
	type view struct {
		newest   operation
		versions map[string]int32
	}
	views := map[int64]*view{}
	for _, op := range history {
		if op.Outcome != done || op.Session == 0 {
			continue
		}
		if views[op.Session] == nil {
			views[op.Session] = &view{versions: map[string]int32{}}
		}
		seen := views[op.Session]
		next, hasNext := known[nodeVersion{op.Node, op.Version + 1}]
		if op.Version < seen.versions[op.Node] || hasNext && next.Zxid <= seen.newest.Zxid {
			return fmt.Errorf("a session went back in time:\n%+v\n%+v", seen.newest, op)
		}
		seen.versions[op.Node] = op.Version
		if op.Zxid > seen.newest.Zxid {
			seen.newest = op
		}
	}
	return nil
}
