from mpi4py import MPI

print("hello from", MPI.COMM_WORLD.rank)
