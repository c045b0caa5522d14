// HIP's launch between two events, for a machine without ROCm.
#pragma once
#include <hip/hip_runtime.h>

template <typename... Parameters, typename... Arguments>
void hipExtLaunchKernelGGL(void (*kernel)(Parameters...), dim3 grid, dim3 block, unsigned shared_bytes,
                           hipStream_t stream, hipEvent_t start, hipEvent_t stop, unsigned flags,
                           Arguments... arguments) {
  [&](Parameters... converted) {
    void* pointers[] = {&converted..., nullptr};
    (void)hipExtLaunchKernel((void*)kernel, grid, block, pointers, shared_bytes, stream, start, stop, flags);
  }(arguments...);
}
