! Rank 1 ends without finalizing, and the others go on.
program recovery
  use mpi_f08
  implicit none
  type(MPI_Comm) :: survivors
  type(MPI_Request) :: requests(2)
  integer :: rank, count, code, class
  integer, asynchronous :: flag
  logical :: is_revoked

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN)
  if (rank == 1) stop
  flag = 5 + rank
  call MPIX_Comm_agree(MPI_COMM_WORLD, flag, code)
  call MPI_Error_class(code, class)
  if (class /= MPIX_ERR_PROC_FAILED .or. flag /= 5) error stop 1
  call MPIX_Comm_ack_failed(MPI_COMM_WORLD, 3, count)
  call MPIX_Comm_revoke(MPI_COMM_WORLD)
  call MPIX_Comm_is_revoked(MPI_COMM_WORLD, is_revoked)
  if (count /= 1 .or. .not. is_revoked) error stop 2
  flag = 3 - rank
  call MPIX_Comm_iagree(MPI_COMM_WORLD, flag, requests(1))
  call MPIX_Comm_ishrink(MPI_COMM_WORLD, survivors, requests(2))
  call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, code)
  call MPI_Comm_size(survivors, count)
  if (code /= MPI_SUCCESS .or. flag /= 1 .or. count /= 2) error stop 3
  call MPI_Finalize()
  print '(a)', 'recovered'
end program
