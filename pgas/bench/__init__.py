"""Benchmark programs, each run as `pgasrun -m pgas.bench.NAME`."""
