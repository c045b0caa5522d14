// `faults NAME` makes one mistake, and `faults NAME fixed` does not. A comment names each line that tests expect.
#include <cassert>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <sys/wait.h>
#include <unistd.h>

constexpr int N = 64;

__global__ void fill(int* out) { out[threadIdx.x] = 1; }  // fill
__global__ void sum(const int* in, int* out) { atomicAdd(out, in[threadIdx.x]); }  // sum
__global__ void set(int* out, int value) { *out = value; }
__global__ void poke(int* data, const int* index) { data[*index] = 1; }  // poke
__global__ void spread(int* out, const int* stride) { out[threadIdx.x * *stride] = threadIdx.x; }  // spread
__global__ void zero(int* out) { *out = 0; }  // zero
__global__ void bump(int* out) { atomicAdd(out, 1); }  // bump
__global__ void restart(int* out) {
  *out = 0;  // restart
  __syncthreads();
  atomicAdd(out, 1);
}
__global__ void tally(int* count, int* seen) {
  *seen = threadIdx.x;  // gpusync: allow race: any thread will do
  if (!threadIdx.x) assert(++*count != 7);
}
__global__ void say(const char* text) { printf("%s\n", text); }  // say
__global__ void demand(bool holds) { assert(holds); }  // demand
__global__ void await(volatile int* flag) { while (!*flag) {} }  // await

__global__ void reverse(int* data, bool waits) {
  __shared__ int tile[N];
  tile[threadIdx.x] = data[threadIdx.x];  // tile write
  if (waits) __syncthreads();
  data[threadIdx.x] = tile[N - 1 - threadIdx.x];  // tile read
}

__global__ void mirror(int* data) {
  __shared__ int tile[N];
  tile[threadIdx.x] = threadIdx.x;
  data[threadIdx.x] = tile[blockDim.x - 1 - threadIdx.x];
}

__global__ void last_sums(int* parts, int* ticket) {
  int me = blockIdx.x * blockDim.x + threadIdx.x, all = gridDim.x * blockDim.x;
  parts[me] = 1;
  __threadfence();
  if (atomicAdd(ticket, 1) != all - 1) return;
  for (int each = 0; each < all; each++) ticket[1] += parts[each];
}

__global__ void publish(int* data, int* flag) {
  *data = 1;
  __threadfence_system();
  atomicExch_system(flag, 1);
}

__global__ void consume(int* data, int* flag) {
  while (!atomicAdd(flag, 0)) {}
  __threadfence();
  ++*data;
}

int main(int count, char** words) {
  auto is = [&](const char* name) { return !strcmp(words[1], name); };
  bool fixed = count > 2;
  int *data, *other, *managed, *pinned, host[2 * N] = {};
  cudaStream_t one, two, apart;
  cudaEvent_t event;
  cudaMalloc(&data, N * sizeof(int));  // data
  cudaMalloc(&other, N * sizeof(int));
  cudaMemset(data, 0, N * sizeof(int)), cudaMemset(other, 0, N * sizeof(int));
  cudaDeviceSynchronize();
  cudaStreamCreate(&one);
  cudaStreamCreate(&two);
  cudaStreamCreateWithFlags(&apart, cudaStreamNonBlocking);
  cudaEventCreate(&event);
  puts("started");

  if (is("barrier") || is("crash")) {
    for (int i = 0; i < 5; i++) reverse<<<1, N>>>(data, fixed);
    fill<<<1, N>>>(data);
    if (is("crash") && !fixed) *(volatile int*)nullptr = 0;  // crash
  }
  if (is("streams") || is("early_event")) {
    if (is("early_event")) cudaEventRecord(event, one);
    fill<<<1, N, 0, one>>>(data);
    if (fixed) cudaEventRecord(event, one);
    cudaStreamWaitEvent(two, event);
    sum<<<1, N, 0, two>>>(data, other);
  }
  if (is("cleared") || is("restarted")) {
    is("cleared") ? zero<<<1, 1, 0, one>>>(data) : restart<<<1, 1, 0, one>>>(data);
    if (fixed) cudaEventRecord(event, one);
    bump<<<1, 1, 0, one>>>(data);
    cudaStreamWaitEvent(two, event);
    bump<<<1, 1, 0, two>>>(data);
  }
  if (is("non_blocking")) {
    cudaMemset(other, 0, 4);  // memset
    sum<<<1, N, 0, fixed ? one : apart>>>(data, other);
  }
  if (is("per_thread")) {
    fill<<<1, N, 0, fixed ? cudaStreamLegacy : cudaStreamPerThread>>>(data);
    sum<<<1, N, 0, one>>>(data, other);
  }
  if (is("copy")) {
    sum<<<1, N, 0, one>>>(data, other);
    if (fixed) cudaStreamSynchronize(one);
    cudaMemcpyAsync(data + N - 1, host, 4, cudaMemcpyHostToDevice, two);  // copy
  }
  if (is("columns")) {
    cudaMemset2DAsync(data, 32, 0, 16, 8, one);  // left
    cudaMemset2DAsync(data + 3 + fixed, 32, 0, 16, 8, two);  // right
  }
  if (is("early_free")) {
    cudaMallocAsync(&data, N * sizeof(int), one);
    cudaStreamSynchronize(one);
    fill<<<1, N, 0, two>>>(data);
    cudaFreeAsync(data, fixed ? two : one);  // free async
  }
  if (is("graph")) {
    cudaGraph_t graph;
    cudaGraphExec_t runnable;
    cudaGraphNode_t first, second;
    cudaMemsetParams zero = {data, 0, 0, 4, N, 1};
    void* arguments[] = {&data};
    cudaKernelNodeParams kernel = {(void*)fill, 1, N, 0, arguments};
    cudaGraphCreate(&graph, 0);
    cudaGraphAddMemsetNode(&first, graph, nullptr, 0, &zero);  // node
    cudaGraphAddKernelNode(&second, graph, &first, fixed, &kernel);
    cudaGraphInstantiate(&runnable, graph);
    for (int i = 0; i < 2; i++) cudaGraphLaunch(runnable, i ? one : two);
  }
  if (is("managed")) {
    cudaMallocManaged(&managed, 2 * N * sizeof(int));
    fill<<<1, N>>>(managed);
    if (fixed) managed[N] = 5, cudaDeviceSynchronize();
    printf("%d\n", managed[3]);  // early read
  }
  if (is("block_sizes")) {
    for (int threads = 32; threads <= (count > 2 ? 32 : N); threads *= 2) mirror<<<1, threads>>>(data);
    mirror<<<1, 32>>>(data);
    cudaDeviceSynchronize();
  }
  if (is("grid_sizes")) {
    for (int blocks = 1; blocks <= (count > 2 ? 1 : 2); blocks++) {
      cudaMemset(other, 0, 8);
      last_sums<<<blocks, 2>>>(data, other);
    }
    cudaDeviceSynchronize();
  }
  if (is("large_upload")) {
    static int ones[N] = {1};
    cudaMemcpyAsync(data, ones, sizeof ones, cudaMemcpyHostToDevice, one);  // large upload
    fill<<<1, N, 0, fixed ? one : two>>>(data);
    cudaDeviceSynchronize();
  }
  if (is("pinned")) {
    cudaMallocHost(&pinned, N * sizeof(int));
    cudaMemcpyAsync(data, pinned, N * sizeof(int), cudaMemcpyHostToDevice, one);  // upload
    cudaEventRecord(event, one);
    printf("%d\n", pinned[0]);
    if (fixed) cudaEventSynchronize(event);
    pinned[1] = 2;  // early write
  }
  if (is("use_after_free")) {
    if (!fixed) cudaFree(data);  // free
    cudaMalloc(&other, N * sizeof(int));
    fill<<<1, N>>>(data);
  }
  if (is("copy_after_free")) {
    if (!fixed) cudaFree(data);
    cudaMemcpy(host, data, 4, cudaMemcpyDeviceToHost);  // late copy
  }
  if (is("double_free")) {
    if (!fixed) cudaFree(data);
    cudaFree(data);  // second free
  }
  if (is("long_copy")) cudaMemcpy(data, host, N * sizeof(int) + !fixed, cudaMemcpyHostToDevice);  // long copy
  if (is("overrun")) fill<<<1, N + !fixed>>>(data);
  if (is("host_pointer")) fill<<<1, N>>>(fixed ? data : host);
  if (is("device_pointer")) printf("%d\n", (fixed ? host : data)[1]);  // dereference
  if (is("assert")) {
    demand<<<1, 1>>>(fixed);
    puts(cudaGetErrorName(cudaDeviceSynchronize()));
  }
  if (is("hang")) {
    cudaMemset(data, fixed, 4);
    await<<<1, 1>>>(data);
    cudaDeviceSynchronize();
  }

  if (is("late_overrun") || is("late_race") || is("late_data")) {
    for (int i = 1; i <= 300; i++) {
      int value = i != 299 ? 1 : is("late_overrun") ? 1 << 30 : 0;
      if (is("late_data")) cudaMemcpy(other, &value, 4, cudaMemcpyHostToDevice);
      else set<<<1, 1>>>(other, value);
      is("late_overrun") ? poke<<<1, 1>>>(data, other) : spread<<<1, N>>>(data, other);
    }
    cudaDeviceSynchronize();
  }
  if (is("same_data")) {
    for (int i = 0; i < 300; i++) fill<<<1, N>>>(data);
    cudaDeviceSynchronize();
  }
  if (is("rejected") || is("overwritten")) {
    fill<<<1, 2048>>>(data);
    if (is("overwritten") && !fixed) cudaSetDevice(99);
    if (is("overwritten") || fixed) puts(cudaGetErrorName(cudaGetLastError()));
  }
  if (is("dropped")) {
    void* arguments[] = {&data};
    if (!fixed) cudaLaunchCooperativeKernel((void*)fill, 100000, N, arguments);
    else if (cudaLaunchCooperativeKernel((void*)fill, 100000, N, arguments)) puts("too large");
  }
  if (is("sleeps")) {
    reverse<<<1, N>>>(data, false);
    cudaDeviceSynchronize();
    fputs("asleep\n", stderr);
    sleep(60);
  }
  if (is("late_assert")) {
    for (int i = 0; i < 7; i++) tally<<<1, 2>>>(data, other);
    cudaDeviceSynchronize();
  }
  if (is("handshake")) {
    publish<<<1, 1, 0, one>>>(data, other);
    consume<<<1, 1, 0, two>>>(data, other);
  }
  if (is("waits_for_host")) {
    cudaMallocHost(&pinned, 4);
    *pinned = 0;
    await<<<1, 1>>>(pinned);
    *(volatile int*)pinned = 1;
  }
  if (is("host_handshake")) {
    cudaMallocManaged(&managed, 8);
    managed[1] = 0;
    publish<<<1, 1>>>(managed, managed + 1);
    while (!__atomic_load_n(managed + 1, __ATOMIC_ACQUIRE)) {}
    if (managed[0] != 1) return 1;
  }
  if (is("waits_for_stream")) {
    await<<<1, 1, 0, one>>>(data);
    fixed ? bump<<<1, 1, 0, two>>>(data) : fill<<<1, 1, 0, two>>>(data);
  }
  if (is("large")) {
    if (cudaMalloc(&data, size_t(4) << 30)) return 1;
    set<<<1, 1>>>(other, (1 << 30) - fixed);
    poke<<<1, 1>>>(data, other);
    cudaMemcpy(host, data + (1 << 30) - 1, 4, cudaMemcpyDeviceToHost);
    if (*host != fixed) return 1;
  }
  if (is("host_string")) say<<<1, 1>>>(fixed ? (char*)data : "the host's");
  if (is("texture")) cudaDestroyTextureObject(0);  // texture
  if (is("fork")) fork() ? wait(nullptr) : cudaDeviceSynchronize();
  fill<<<1, 1, 0, apart>>>(other + N - 1);
  cudaDeviceSynchronize();
  puts("finished");
  return is("exit") ? 7 : 0;
}
