// Correct uses of the runtime, one group to a function. calls.txt is what an H100 prints.
#include <cooperative_groups.h>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <thread>

namespace cg = cooperative_groups;

#define SHOW(call) printf("%s: %s\n", #call, cudaGetErrorName(call))
#define OK(call) if (cudaError_t error = (call)) { printf("%s: %s\n", #call, cudaGetErrorName(error)); exit(1); }

constexpr int N = 64;
struct Node { int value; Node* next; };
struct Scale { char tag; double factor; int* data; };

__constant__ int table[4] = {1, 2, 3, 4};
__device__ int total;
__managed__ int shared_with_host = 7;

int doubled_elsewhere(int value);

__global__ void fill(int* out, int base) { out[threadIdx.x] = base + threadIdx.x; }
__global__ void add(int* out, const int* in) { out[threadIdx.x] += in[threadIdx.x]; }
__global__ void count(int* counter) { atomicAdd(counter, 1); }
__global__ void scale(Scale by) { by.data[threadIdx.x] *= by.factor; }
__global__ void greet(int number) { printf("device says %d\n", number); }
__global__ void use_symbols() { total += table[0] + table[3] + shared_with_host++; }
__global__ void walk(Node* node, int* out) { for (*out = 0; node; node = node->next) *out += node->value; }
__global__ void __launch_bounds__(64) bounded() {}

__global__ void reverse(int* data) {
  extern __shared__ int tile[];
  tile[threadIdx.x] = data[threadIdx.x];
  __syncthreads();
  data[threadIdx.x] = tile[blockDim.x - 1 - threadIdx.x];
}

__global__ void rotate(int* data) {
  int mine = data[(blockIdx.x + 1) % gridDim.x];
  cg::this_grid().sync();
  data[blockIdx.x] = mine;
}

__global__ void ranks(int* out) { out[blockIdx.x] = cg::this_cluster().block_rank(); }

int* device_ints(int count = N) {
  int* data;
  OK(cudaMalloc(&data, count * sizeof(int)));
  return data;
}

void show(const char* what, const int* data) {
  int host[N];
  OK(cudaMemcpy(host, data, sizeof host, cudaMemcpyDefault));
  printf("%s: %d %d %d %d\n", what, host[0], host[1], host[N / 2], host[N - 1]);
}

void copies() {
  int *a = device_ints(), *b = device_ints(), host[N];
  for (int i = 0; i < N; i++) host[i] = i * i;
  OK(cudaMemcpy(a, host, sizeof host, cudaMemcpyHostToDevice));
  OK(cudaMemset(b, 1, sizeof host));
  OK(cudaMemcpy(b + 1, a + 2, 8, cudaMemcpyDeviceToDevice));
  show("copied", b);

  int* rows;
  size_t pitch;
  OK(cudaMallocPitch(&rows, &pitch, 32, 8));
  OK(cudaMemcpy2D(rows, pitch, host, 32, 32, 8, cudaMemcpyHostToDevice));
  OK(cudaMemset2D(rows, pitch, 0, 4, 8));
  OK(cudaMemcpy2D(a, 32, rows, pitch, 32, 8, cudaMemcpyDeviceToDevice));
  printf("pitch: %zu\n", pitch);
  show("rows", a);

  cudaMemcpy3DParms box = {};
  OK(cudaMalloc3D(&box.dstPtr, make_cudaExtent(16, 4, 4)));
  OK(cudaMemset3D(box.dstPtr, 0, make_cudaExtent(16, 4, 4)));
  box.srcPtr = make_cudaPitchedPtr(host, 16, 16, 4);
  box.srcPos = make_cudaPos(4, 1, 1);
  box.extent = make_cudaExtent(8, 3, 3);
  box.kind = cudaMemcpyHostToDevice;
  OK(cudaMemcpy3D(&box));
  OK(cudaMemcpy2D(b, 16, box.dstPtr.ptr, box.dstPtr.pitch, 16, 16, cudaMemcpyDeviceToDevice));
  show("box", b);

  Node *nodes, list[2];
  OK(cudaMalloc(&nodes, sizeof(Node)));
  list[0] = {5, (Node*)b};
  list[1] = {6, nullptr};
  OK(cudaMemcpy(nodes, &list[0], sizeof(Node), cudaMemcpyHostToDevice));
  OK(cudaMemcpy(b, &list[1], sizeof(Node), cudaMemcpyHostToDevice));
  walk<<<1, 1>>>(nodes, a);
  show("list", a);
  for (void* each : {(void*)a, (void*)b, (void*)rows, (void*)nodes, box.dstPtr.ptr}) OK(cudaFree(each));
}

void symbols() {
  int value = 40, *address;
  size_t size;
  OK(cudaMemcpyToSymbol(table, &value, 4, 12));
  shared_with_host += 100;
  use_symbols<<<1, 1>>>();
  OK(cudaMemcpyFromSymbol(&value, total, 4));
  OK(cudaGetSymbolSize(&size, table));
  printf("symbols: %d %d %zu\n", value, shared_with_host, size);
  OK(cudaGetSymbolAddress((void**)&address, total));
  count<<<2, 3>>>(address);
  OK(cudaMemcpy(&value, address, 4, cudaMemcpyDeviceToHost));
  printf("by address: %d, in another file: %d\n", value, doubled_elsewhere(21));
}

void host_memory() {
  int *managed, *pinned, *mapped, *alias, *plain = (int*)aligned_alloc(4096, 4096);
  OK(cudaMallocManaged(&managed, N * 4));
  OK(cudaMallocHost(&pinned, N * 4));
  OK(cudaHostAlloc(&mapped, N * 4, cudaHostAllocMapped));
  for (int i = 0; i < N; i++) managed[i] = i, pinned[i] = 100, mapped[i] = 1000, plain[i] = 10000;
  OK(cudaHostRegister(plain, 4096, cudaHostRegisterMapped));
  add<<<1, N>>>(managed, pinned);
  OK(cudaHostGetDevicePointer(&alias, mapped, 0));
  add<<<1, N>>>(alias, managed);
  OK(cudaHostGetDevicePointer(&alias, plain, 0));
  add<<<1, N>>>(alias, mapped);
  OK(cudaDeviceSynchronize());
  printf("host memory: %d %d %d\n", managed[5], mapped[5], plain[5]);
  cudaPointerAttributes found;
  for (int* each : {managed, pinned + 3, plain, device_ints(), (int*)&found}) {
    OK(cudaPointerGetAttributes(&found, each));
    printf("type %d, host %d, device %d\n", found.type, found.hostPointer == each, found.devicePointer != nullptr);
  }
  OK(cudaHostUnregister(plain));
  OK(cudaFreeHost(pinned));
  OK(cudaFree(managed));
}

void launches() {
  int *data = device_ints(), base = 3;
  void* arguments[] = {&data, &base};
  OK(cudaLaunchKernel((void*)fill, 1, N, arguments));
  scale<<<1, N>>>({'x', 2.5, data});
  OK(cudaFuncSetAttribute(reverse, cudaFuncAttributeMaxDynamicSharedMemorySize, 65536));
  reverse<<<1, N, 65536>>>(data);
  show("launched", data);
  OK(cudaLaunchCooperativeKernel((void*)rotate, N, 1, arguments));
  show("cooperative", data);

  cudaLaunchAttribute cluster = {cudaLaunchAttributeClusterDimension};
  cluster.val.clusterDim = {4, 1, 1};
  cudaLaunchConfig_t config = {N, 1, 0, 0, &cluster, 1};
  OK(cudaLaunchKernelEx(&config, ranks, data));
  show("clusters", data);

  printf("before\n");
  greet<<<1, 1>>>(1);
  OK(cudaDeviceSynchronize());
  printf("after\n");

  cudaFuncAttributes attributes;
  int blocks;
  OK(cudaFuncGetAttributes(&attributes, bounded));
  OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, reverse, 256, 40000));
  printf("bounds %d, version %d, blocks %d\n", attributes.maxThreadsPerBlock, attributes.ptxVersion, blocks);
}

std::mutex enqueueing;

void streams() {
  int *a = device_ints(), *b, *pinned;
  cudaStream_t one, two;
  cudaEvent_t ready;
  OK(cudaMallocHost(&pinned, N * 4));
  OK(cudaStreamCreate(&one));
  OK(cudaStreamCreateWithFlags(&two, cudaStreamNonBlocking));
  OK(cudaEventCreateWithFlags(&ready, cudaEventDisableTiming));

  fill<<<1, N>>>(a, 0);  // The legacy stream orders a blocking one.
  OK(cudaMallocAsync(&b, N * 4, one));
  fill<<<1, N, 0, one>>>(b, 100);
  OK(cudaEventRecord(ready, one));
  OK(cudaStreamWaitEvent(two, ready));
  add<<<1, N / 2, 0, one>>>(a, b);  // Halves of one array, side by side.
  add<<<1, N / 2, 0, two>>>(a + N / 2, b);
  count<<<1, 1, 0, two>>>(b + N - 1);  // Atomics do not race.
  count<<<1, 1, 0, one>>>(b + N - 1);
  while (cudaStreamQuery(two) == cudaErrorNotReady) {}
  OK(cudaFreeAsync(b, one));
  OK(cudaMemcpyAsync(pinned, a, N * 4, cudaMemcpyDeviceToHost, one));
  {
    std::lock_guard<std::mutex> held(enqueueing);
    OK(cudaLaunchHostFunc(one, [](void* data) { std::lock_guard<std::mutex> held(enqueueing); ++*(int*)data; }, pinned));
  }
  OK(cudaStreamAddCallback(one, [](cudaStream_t, cudaError_t, void* data) { *(int*)data *= 2; }, pinned, 0));
  OK(cudaStreamSynchronize(one));
  printf("streams: %d %d\n", pinned[0], pinned[N - 1]);

  cudaGraph_t graph;
  cudaGraphExec_t runnable;
  OK(cudaStreamBeginCapture(one, cudaStreamCaptureModeGlobal));
  OK(cudaMemsetAsync(a, 0, 4, one));
  OK(cudaEventRecord(ready, one));
  OK(cudaStreamWaitEvent(two, ready));
  count<<<1, 5, 0, two>>>(a);
  count<<<1, 7, 0, one>>>(a + 1);
  OK(cudaEventRecord(ready, two));
  OK(cudaStreamWaitEvent(one, ready));
  add<<<1, 2, 0, one>>>(a + N / 2, a);
  OK(cudaStreamEndCapture(one, &graph));
  OK(cudaGraphInstantiate(&runnable, graph));
  for (int i = 0; i < 2; i++) OK(cudaGraphLaunch(runnable, one));
  show("graph", a);
  OK(cudaGraphExecDestroy(runnable));
  OK(cudaGraphDestroy(graph));

  std::thread halves[2];
  for (int i = 0; i < 2; i++)
    halves[i] = std::thread([=] {
      fill<<<1, N / 2, 0, cudaStreamPerThread>>>(a + i * N / 2, 1000 * i);
      OK(cudaStreamSynchronize(cudaStreamPerThread));
    });
  for (auto& half : halves) half.join();
  add<<<1, 1, 0, two>>>(a, a + N - 1);
  OK(cudaStreamSynchronize(two));
  show("threads", a);
  OK(cudaStreamDestroy(one));
  OK(cudaEventDestroy(ready));
}

void errors() {
  void* data;
  float time;
  int number;
  cudaEvent_t untimed, unused;
  OK(cudaEventCreateWithFlags(&untimed, cudaEventDisableTiming));
  OK(cudaEventCreate(&unused));
  OK(cudaEventRecord(untimed));
  OK(cudaDeviceSynchronize());
  SHOW(cudaEventElapsedTime(&time, untimed, untimed));
  SHOW(cudaEventElapsedTime(&time, unused, unused));
  SHOW(cudaEventQuery(unused));
  SHOW(cudaMalloc(&data, size_t(1) << 50));
  SHOW(cudaPeekAtLastError());
  printf("%s\n", cudaGetErrorString(cudaGetLastError()));
  SHOW(cudaGetLastError());
  SHOW(cudaFree(nullptr));
  SHOW(cudaSetDevice(99));
  SHOW(cudaMemcpy(&time, &number, 4, cudaMemcpyKind(9)));
  SHOW(cudaGetSymbolAddress(&data, number));
  SHOW(cudaHostUnregister(&number));
  SHOW(cudaMemcpy(nullptr, nullptr, 0, cudaMemcpyHostToDevice));
  fill<<<1, 2048>>>(nullptr, 0);
  SHOW(cudaGetLastError());
  fill<<<0, 1>>>(nullptr, 0);
  SHOW(cudaGetLastError());
  fill<<<1, 1, 65536>>>(nullptr, 0);
  SHOW(cudaGetLastError());
  bounded<<<1, 128>>>();
  SHOW(cudaGetLastError());
  SHOW(cudaLaunchCooperativeKernel((void*)bounded, 100000, 64, nullptr));
}

int main() {
  cudaDeviceProp device;
  int threads;
  OK(cudaGetDeviceProperties(&device, 0));
  OK(cudaDeviceGetAttribute(&threads, cudaDevAttrMaxThreadsPerMultiProcessor, 0));
  printf("sm_%d%d: %d lanes, %d threads, %zu and %zu shared bytes\n", device.major, device.minor, device.warpSize,
         threads, device.sharedMemPerBlockOptin, device.sharedMemPerMultiprocessor);
  copies();
  symbols();
  host_memory();
  launches();
  streams();
  errors();
  OK(cudaDeviceReset());
}
