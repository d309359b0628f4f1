#!/bin/sh
# Runs an MPI program on two nodes:  sbatch job.sbatch ./program arguments
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --time=10

# mpiexec takes its hosts and counts from the allocation. `srun --mpi=pmix "$@"` does as well.
exec mpiexec "$@"
