"""ISx: a distributed bucket sort of uniform random keys. Run it as `pgasrun -m pgas.bench.isx`.

The algorithm, the keys, the report and the log are those of ISx 1.1 from the Parallel Research
Kernels.
"""
