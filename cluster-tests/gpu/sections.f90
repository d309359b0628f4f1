! Arrays on the device, whole and as sections with gaps.
program sections
  use, intrinsic :: iso_c_binding
  use mpi_f08
  implicit none

  interface
    integer(c_int) function init(flags) bind(c, name="cuInit")
      import
      integer(c_int), value :: flags
    end function
    integer(c_int) function retain(context, gpu) bind(c, name="cuDevicePrimaryCtxRetain")
      import
      type(c_ptr) :: context
      integer(c_int), value :: gpu
    end function
    integer(c_int) function push(context) bind(c, name="cuCtxPushCurrent_v2")
      import
      type(c_ptr), value :: context
    end function
    integer(c_int) function allocate_on_device(address, bytes) bind(c, name="cuMemAlloc_v2")
      import
      type(c_ptr) :: address
      integer(c_size_t), value :: bytes
    end function
    integer(c_int) function copy(to, from, bytes) bind(c, name="cuMemcpy")
      import
      type(c_ptr), value :: to, from
      integer(c_size_t), value :: bytes
    end function
    integer(c_int) function synchronize() bind(c, name="cuCtxSynchronize")
      import
    end function
  end interface

  integer, parameter :: n = 5000
  integer(c_size_t), parameter :: bytes = 4 * 4 * n
  integer, target :: on_host(4, n)
  integer, pointer :: grid(:, :)
  integer :: rank, ranks, i
  type(c_ptr) :: context, address
  type(MPI_Request) :: request

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  on_host = spread([(i + rank, i = 1, n)], 1, 4)
  if (init(0) /= 0) error stop "no driver"
  if (retain(context, 0) /= 0) error stop "no context"
  if (push(context) /= 0) error stop "no context"
  if (allocate_on_device(address, bytes) /= 0) error stop "no memory"
  if (copy(address, c_loc(on_host), bytes) /= 0) error stop "no copy"
  if (synchronize() /= 0) error stop "no copy"
  call c_f_pointer(address, grid, [4, n])

  call MPI_Sendrecv(grid(1, :), n, MPI_INTEGER, modulo(rank + 1, ranks), 0, &
                    grid(2, :), n, MPI_INTEGER, modulo(rank - 1, ranks), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE)
  call MPI_Allreduce(grid(1, :), grid(3, :), n, MPI_INTEGER, MPI_MAX, MPI_COMM_WORLD)
  call MPI_Iallreduce(MPI_IN_PLACE, grid(4, :), n, MPI_INTEGER, MPI_MIN, MPI_COMM_WORLD, request)
  call MPI_Wait(request, MPI_STATUS_IGNORE)
  if (copy(c_loc(on_host), address, bytes) /= 0) error stop "no copy"
  do i = 1, n
    if (any(on_host(:, i) /= i + [rank, modulo(rank - 1, ranks), ranks - 1, 0])) error stop "a section is wrong"
  end do

  call MPI_Bcast(grid, 4 * n, MPI_INTEGER, 0, MPI_COMM_WORLD)
  if (copy(c_loc(on_host), address, bytes) /= 0) error stop "no copy"
  if (any(on_host(1, :) /= [(i, i = 1, n)])) error stop "the whole array is wrong"
  call MPI_Finalize()
  if (rank == 0) print "(a, i0, a)", "passed on ", ranks, " ranks"
end program
