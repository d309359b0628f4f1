/* Programs that were written for Open MPI include this for the MPIX_ functions. weft has them in mpi.h. */
#include <mpi.h>
