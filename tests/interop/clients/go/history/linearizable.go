package main

import (
	"fmt"
	"math"
	"time"

	"github.com/anishathalye/porcupine"
)

const searchTimeout = time.Minute

// end follows every answer. A write that never took effect is placed after it.
const end kind = "end"

type register struct {
	value   string
	version int32
	ended   bool
}

// checkLinearizable checks each node apart, which is enough since linearizability composes.
// It draws a node that fails in the file `picture`.
func checkLinearizable(history []operation, known versions, picture string) error {
	for node, operations := range byNode(history) {
		model := newModel(node, known)
		switch porcupine.CheckOperationsTimeout(model, operations, searchTimeout) {
		case porcupine.Unknown:
			return fmt.Errorf("no order was found for %s in %v", node, searchTimeout)
		case porcupine.Illegal:
			_, info := porcupine.CheckOperationsVerbose(model, operations, searchTimeout)
			must(porcupine.VisualizePath(model, info, picture))
			return fmt.Errorf("%s is not linearizable: see %s", node, picture)
		}
	}
	return nil
}

func byNode(history []operation) map[string][]porcupine.Operation {
	parts := map[string][]porcupine.Operation{}
	for _, op := range history {
		if op.Kind == read {
			continue
		}
		entry := porcupine.Operation{ClientId: op.Client, Input: op, Call: op.Call, Return: op.Return}
		if op.Outcome == unknown {
			entry.Return = math.MaxInt64
		}
		parts[op.Node] = append(parts[op.Node], entry)
	}
	last := porcupine.Operation{
		Input: operation{Kind: end}, Call: math.MaxInt64 - 1, Return: math.MaxInt64,
	}
	for node := range parts {
		parts[node] = append(parts[node], last)
	}
	return parts
}

func newModel(node string, known versions) porcupine.Model {
	var newest int32
	versionOf := map[string]int32{}
	for key, op := range known {
		if key.node == node {
			versionOf[op.Value] = key.version
			if key.version > newest {
				newest = key.version
			}
		}
	}
	// Trying every set of open writes at every point would never finish. This skips the places
	// that contradict what was seen; fewer choices cannot make a bad history pass.
	fits := func(next register) bool {
		if version, seen := versionOf[next.value]; seen {
			return version == next.version
		}
		_, taken := known[nodeVersion{node, next.version}]
		return !taken && next.version < newest
	}
	return porcupine.Model{
		Init: func() any { return register{} },
		Step: func(state, input, _ any) (bool, any) {
			return step(state.(register), input.(operation), fits)
		},
		DescribeOperation: func(input, _ any) string { return fmt.Sprintf("%+v", input) },
	}
}

func step(now register, op operation, fits func(register) bool) (bool, register) {
	next := register{value: op.Value, version: now.version + 1}
	allowed := op.Kind == write || op.Expected == now.version
	switch {
	case now.ended || op.Kind == end:
		return true, register{ended: true}
	case op.Kind == syncedRead:
		return op.Value == now.value && op.Version == now.version, now
	case op.Outcome == refused:
		return !allowed, now
	case op.Outcome == unknown:
		return allowed && fits(next), next
	default:
		return allowed && op.Version == next.version, next
	}
}
