// Makes the calls whose arguments or answers differ from CUDA's, and prints what it is told.
#include <hip/hip_runtime.h>

#include <cassert>
#include <cstdio>
#include <fstream>
#include <iterator>
#include <string>

#define CHECK(call) assert((call) == hipSuccess)
#define SHOW(call) printf("%s: %s\n", #call, hipGetErrorName(call))

__managed__ int common = 5;
static __managed__ int hidden;
static __device__ int own = 3;
extern __device__ int elsewhere;
extern "C" int from_c(void);
__device__ int doubled(int value);

static __global__ void add(int* out, int amount) {
  extern __shared__ int unused[];
  out[threadIdx.x] += doubled(amount) + own + elsewhere;
  if (threadIdx.x == 0) common += own, hidden = warpSize;
}

int main(int, char** words) {
  hipDeviceProp_t gpu;
  CHECK(hipGetDeviceProperties(&gpu, 1));
  printf("%s %d.%d, %d lanes, %zu shared, ballot %d\n", gpu.gcnArchName, gpu.major, gpu.minor, gpu.warpSize,
         gpu.sharedMemPerBlock, gpu.arch.hasWarpBallot);
  for (hipDeviceAttribute_t which :
       {hipDeviceAttributeEccEnabled, hipDeviceAttributeWarpSize, hipDeviceAttributeMultiprocessorCount,
        hipDeviceAttributeMaxBlockDimY, hipDeviceAttributeMaxSharedMemoryPerMultiprocessor,
        hipDeviceAttributeCanUseStreamWaitValue}) {
    int value;
    CHECK(hipDeviceGetAttribute(&value, which, 0));
    printf("%d ", value);
  }
  int version, least, greatest, blocks, threads, ten = 10;
  CHECK(hipRuntimeGetVersion(&version));
  CHECK(hipDeviceGetStreamPriorityRange(&least, &greatest));
  CHECK(hipOccupancyMaxPotentialBlockSize(&blocks, &threads, add));
  printf("\nversion %d, priorities %d %d, block %d, from C %d\n", version == HIP_VERSION, least, greatest, threads,
         from_c());

  int *out, *more;
  unsigned flags;
  hipPointerAttribute_t pointer;
  CHECK(hipHostMalloc(&out, 2 * sizeof(int), hipHostMallocCoherent));
  CHECK(hipHostGetFlags(&flags, out));
  CHECK(hipPointerGetAttributes(&pointer, &common));
  printf("flags %#x, managed %d %d\n", flags, pointer.type, pointer.isManaged);
  SHOW(hipHostMalloc(&more, 4, hipHostMallocCoherent | hipHostMallocNonCoherent));
  SHOW(hipMalloc(&more, 1ull << 40));
  puts(hipGetErrorString(hipGetLastError()));
  SHOW(hipSetDevice(9));
  SHOW(hipStreamDestroy((hipStream_t)64));

  hipStream_t far;
  CHECK(hipSetDevice(1));
  CHECK(hipStreamCreate(&far));
  CHECK(hipSetDevice(0));
  CHECK(hipMemcpyToSymbol(HIP_SYMBOL(own), &ten, sizeof ten));
  CHECK(hipMemcpyToSymbol(HIP_SYMBOL(elsewhere), &ten, sizeof ten));
  out[0] = out[1] = 0;
  for (hipStream_t stream : {far, hipStream_t()}) {
    add<<<1, 2, 60000, stream>>>(out, 1);
    CHECK(hipStreamSynchronize(stream));
    printf("GPU %d: out %d, common %d, hidden %d\n", hipGetStreamDeviceId(stream), out[1], common, hidden);
  }

  hipGraph_t graph;
  hipGraphExec_t executable;
  hipGraphNode_t set, launch;
  int amount = 4;
  void* arguments[] = {&out, &amount};
  hipMemsetParams fill = {.dst = out, .elementSize = 4, .height = 1, .value = 1000, .width = 2};
  hipKernelNodeParams kernel = {.blockDim = 2, .func = (void*)add, .gridDim = 1, .kernelParams = arguments};
  CHECK(hipGraphCreate(&graph, 0));
  CHECK(hipGraphAddMemsetNode(&set, graph, nullptr, 0, &fill));
  CHECK(hipGraphAddKernelNode(&launch, graph, &set, 1, &kernel));
  CHECK(hipGraphInstantiate(&executable, graph, nullptr, nullptr, 0));
  CHECK(hipGraphLaunch(executable, 0));
  CHECK(hipDeviceSynchronize());
  printf("graph %d\n", out[1]);

  std::ifstream file(words[1]);
  std::string image(std::istreambuf_iterator<char>(file), {});
  hipModule_t module;
  hipFunction_t function;
  struct { int* out; int amount; } packed = {out, 2};
  size_t size = sizeof packed;
  void* extra[] = {HIP_LAUNCH_PARAM_BUFFER_POINTER, &packed, HIP_LAUNCH_PARAM_BUFFER_SIZE, &size,
                   HIP_LAUNCH_PARAM_END};
  CHECK(hipModuleLoadData(&module, image.data()));
  SHOW(hipModuleGetFunction(&function, module, "absent"));
  CHECK(hipModuleGetFunction(&function, module, "scale"));
  CHECK(hipModuleLaunchKernel(function, 1, 1, 1, 2, 1, 1, 0, 0, nullptr, extra));
  CHECK(hipMemcpyDtoH(&amount, out + 1, sizeof amount));
  printf("module %d\n", amount);
  CHECK(hipFree(out));
}
