"""HPC Challenge's RandomAccess, as a Numba kernel. Run it with `pgasrun -m pgas.bench.gups`."""
