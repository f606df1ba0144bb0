"""Maps a GPU staging buffer of a server on the first GPU, through the CUDA driver."""

import ctypes
import functools
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p

POSIX_FILE_DESCRIPTOR = 1
LOCATION_DEVICE = 1
READ_AND_WRITE = 3
NO_FLAGS = c_uint64(0)


@functools.cache
def _driver():
    return ctypes.CDLL("libcuda.so.1")


def _call(function, *arguments):
    result = getattr(_driver(), function)(*arguments)
    assert result == 0, f"{function} gave CUresult {result}"


@functools.cache
def _device():
    device = c_int()
    _call("cuInit", 0)
    _call("cuDeviceGet", byref(device), 0)
    return device.value


@functools.cache
def _context():
    context = c_void_p()
    _call("cuDevicePrimaryCtxRetain", byref(context), _device())
    return context


def gpu_uuid():
    uuid = ctypes.create_string_buffer(16)
    _call("cuDeviceGetUuid_v2", uuid, _device())
    return uuid.raw


class GpuMapping:
    """Any thread may use it. A copy has ended when its method returns."""

    def __init__(self, descriptor, size):
        self._size, self._address, handle = c_size_t(size), c_uint64(), c_uint64()
        _call("cuCtxSetCurrent", _context())
        shared = c_void_p(descriptor)
        _call("cuMemImportFromShareableHandle", byref(handle), shared, POSIX_FILE_DESCRIPTOR)
        anywhere = (c_size_t(0), c_uint64(0), NO_FLAGS)
        _call("cuMemAddressReserve", byref(self._address), self._size, *anywhere)
        _call("cuMemMap", self._address, self._size, c_size_t(0), handle, NO_FLAGS)
        _call("cuMemRelease", handle)
        access = (c_int * 3)(LOCATION_DEVICE, _device(), READ_AND_WRITE)  # A CUmemAccessDesc.
        _call("cuMemSetAccess", self._address, self._size, access, c_size_t(1))

    def write(self, offset, data):
        _call("cuMemcpyHtoD_v2", self._place(offset, len(data)), data, c_size_t(len(data)))
        _call("cuCtxSynchronize")

    def read(self, offset, size):
        data = ctypes.create_string_buffer(size)
        _call("cuMemcpyDtoH_v2", data, self._place(offset, size), c_size_t(size))
        return data.raw

    def close(self):
        _call("cuMemUnmap", self._place(0, 0), self._size)
        _call("cuMemAddressFree", self._address, self._size)

    def _place(self, offset, size):
        assert 0 <= offset <= self._size.value - size
        _call("cuCtxSetCurrent", _context())
        return c_uint64(self._address.value + offset)
