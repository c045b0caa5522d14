// With `driver` or `cublas`, print what those calls give. Any other word is a fault, unless `fixed` follows.
#include "common.h"
#include "driver.h"
#ifndef ONLY_DRIVER
#include "cublas.h"
#endif

int main(int count, char** words) {
  auto is = [&](const char* name) { return !strcmp(words[1], name); };
  if (is("driver")) return contexts(), questions(), memory(), launches(), 0;
#ifndef ONLY_DRIVER  // For a machine without cuBLAS.
  if (is("cublas")) return products(), 0;

  bool fixed = count > 2 && !strcmp(words[2], "fixed");
  float *a, *c, *copied, values[64], *on_host = values;
  cudaStream_t one, two;
  cudaEvent_t event;
  H handle;
  for (float& value : values) value = 1;
  OK(cudaMalloc((void**)&a, sizeof values));
  OK(cudaMalloc((void**)&c, sizeof values));
  OK(cudaMalloc((void**)&copied, sizeof values));
  OK(cudaMemcpy(a, values, sizeof values, cudaMemcpyHostToDevice));
  OK(cudaStreamCreate(&one));
  OK(cudaStreamCreate(&two));
  OK(cudaEventCreate(&event));
  OK(cublasCreate_v2(&handle));
  OK(cublasSetStream_v2(handle, one));
  CUfunction copy = kernel("copy");
  auto square = [&](float* from, int rows = 8, int leading = 8) {
    OK(cublasSgemm_v2(handle, PLAIN, PLAIN, rows, 8, 8, &ONE, from, 8, a, 8, &ZERO, c, leading));
  };
  auto order = [&](cudaStream_t first, cudaStream_t second) {
    if (fixed) cudaEventRecord(event, first), cudaStreamWaitEvent(second, event, 0);
  };

  if (is("result")) {
    square(a);
    order(one, two);
    OK(launch(copy, 64, two, copied, c));
  } else if (is("operand")) {
    OK(launch(copy, 64, two, copied, a));
    order(two, one);
    square(copied);
  } else if (is("padding")) {  // The product has only the first four of each column's eight rows.
    square(a, 4);
    OK(launch(copy, 4, two, c + (fixed ? 4 : 3), a));
  } else if (is("graph")) {
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    OK(cudaStreamBeginCapture(one, cudaStreamCaptureModeGlobal));
    square(a);
    OK(cudaStreamEndCapture(one, &graph));
    OK(cudaGraphInstantiate(&executable, graph, 0));
    OK(cudaGraphLaunch(executable, one));
    order(one, two);
    OK(launch(copy, 64, two, copied, c));
  } else if (is("overrun") || is("host_pointer")) {
    square(is("overrun") || fixed ? a : on_host, 8, is("overrun") && !fixed ? 9 : 8);
    OK(launch(copy, 1, one, copied, a));
  } else if (is("driver_streams")) {
    OK(cuMemsetD32Async((CUdeviceptr)c, 0x41000000, 64, one));
    order(one, two);
    OK(launch(copy, 64, two, copied, c));
  } else if (is("unread_error")) {
    void* arguments[] = {&c, &a};
    cuLaunchKernel(copy, 1, 1, 1, 2048, 1, 1, 0, one, arguments, nullptr);
  } else if (is("two_contexts")) {
    CUcontext other;
    square(a);
    OK(launch(copy, 64, one, copied, c));
    if (fixed) OK(cuCtxSynchronize());
    OK(cuCtxCreate(&other, nullptr, 0, 0));
    OK(cuCtxSynchronize());
    OK(cuCtxDestroy(other));
  } else if (is("file")) {
    CUmodule module;
    OK(cuModuleLoad(&module, words[2]));
    OK(cuModuleGetFunction(&copy, module, "copy"));
    square(a);
    OK(launch(copy, 64, one, copied, c));
  } else if (is("virtual_memory")) {
    int is_supported;
    CUdeviceptr reserved;
    OK(cuDeviceGetAttribute(&is_supported, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 0));
    if (!is_supported) cuMemAddressReserve(&reserved, 1 << 21, 0, 0, 0);
  } else if (is("asum")) {
    cublasSasum_v2(handle, 64, a, 1, values);
  }
  OK(cudaMemcpy(values, c, 4, cudaMemcpyDeviceToHost));
  printf("%g\n", values[0]);
#endif
}
