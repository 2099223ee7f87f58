"""The benchmarks behind scripts/bench.sh. Each part is a module that yields tables."""
