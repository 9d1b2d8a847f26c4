"""Latency and bandwidth by size, as in the OSU benchmarks: `pgasrun -m pgas.bench.micro`."""
