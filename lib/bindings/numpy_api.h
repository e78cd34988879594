#pragma once

// NumPy's C API is several times quicker here than the buffer protocol or DLPack, and the conversion
// dominates the cost of small steps. Call need_numpy(), with the GIL held, before using the API.
#include "bindings.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

namespace replaydb::python {

// NumPy's type numbers, indexed by DType.
inline constexpr std::array kNumpyTypes = {NPY_BOOL,    NPY_INT8,    NPY_INT16,     NPY_INT32,     NPY_INT64,
                                           NPY_UINT8,   NPY_UINT16,  NPY_UINT32,    NPY_UINT64,    NPY_HALF,
                                           NPY_FLOAT32, NPY_FLOAT64, NPY_COMPLEX64, NPY_COMPLEX128};

// This function is static because each source file has its own copy of NumPy's table of functions.
static inline void need_numpy() {
  if (PyArray_API == nullptr && _import_array() < 0) throw nb::python_error();
}

}  // namespace replaydb::python
