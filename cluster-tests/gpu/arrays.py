"""mpi4py passes arrays that have the CUDA Array Interface, as those of CuPy and PyTorch do."""

import ctypes

import numpy
from mpi4py import MPI

world = MPI.COMM_WORLD
world.Barrier()
driver = ctypes.CDLL("libcuda.so.1")


def call(function: str, *arguments: object) -> None:
    status = getattr(driver, function)(*arguments)
    assert status == 0, f"{function} has failed with {status}"


class DeviceArray:
    def __init__(self, values: numpy.ndarray) -> None:
        self.like, self.address = values, ctypes.c_void_p()
        call("cuMemAlloc_v2", ctypes.byref(self.address), ctypes.c_size_t(values.nbytes))
        call("cuMemcpy", self.address, ctypes.c_void_p(values.ctypes.data), ctypes.c_size_t(values.nbytes))
        call("cuCtxSynchronize")
        self.__cuda_array_interface__ = {
            "shape": values.shape,
            "typestr": values.dtype.str,
            "data": (self.address.value, False),
            "version": 3,
        }

    def get(self) -> numpy.ndarray:
        values = numpy.empty_like(self.like)
        call("cuMemcpy", ctypes.c_void_p(values.ctypes.data), self.address, ctypes.c_size_t(values.nbytes))
        return values


context = ctypes.c_void_p()
call("cuInit", 0)
call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
call("cuCtxPushCurrent_v2", context)

ramp = numpy.arange(100_000, dtype=numpy.float64)
mine, got = DeviceArray(ramp + world.rank), DeviceArray(0 * ramp)
source = (world.rank - 1) % world.size
world.Sendrecv(mine, dest=(world.rank + 1) % world.size, recvbuf=got, source=source)
assert (got.get() == ramp + source).all()
world.Allreduce(mine, got, op=MPI.MAX)
assert (got.get() == ramp + world.size - 1).all()
if world.rank == 0:
    print(f"passed on {world.size} ranks")
