//! An MPI library for cluster jobs.
