"""Runs servers and client programs for the tests and for scripts/bench.sh."""
