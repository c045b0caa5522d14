// Kernels that overlap, two GPUs, and the host. `agents NAME` has one fault, and `agents NAME fixed` has none.
// A comment names each line that tests expect.
#include <atomic>
#include <cassert>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <thread>
#include <signal.h>
#include <unistd.h>

constexpr int N = 32;
using Flag = volatile int*;

__global__ void fill(int* out) { out[threadIdx.x] = 1; }  // fill
__global__ void use(const int* in, int* out) { out[threadIdx.x] = in[threadIdx.x]; }  // use
__global__ void add(int* data) { data[threadIdx.x] += 1; }  // add
__global__ void set(Flag flag) { *flag = 1; }
__global__ void await(Flag flag) { while (!*flag) {} }  // await
__global__ void count_until(Flag flag, int* rounds) { while (!*flag) *(volatile int*)rounds += 1; }

__global__ void give_up(Flag flag, int* gave_up) {
  for (long long start = clock64(); !*flag;)
    if (clock64() - start > 1000000000) { *gave_up = 1; __threadfence_system(); *flag = 1; }
}

__global__ void publish(int* data, int* flag, bool wide) {
  data[threadIdx.x] = 1;  // publish
  __syncthreads();
  if (threadIdx.x) return;
  if (wide) __threadfence_system();
  else __threadfence();
  atomicExch_system(flag, 1);
}

__global__ void consume(int* data, int* flag, int* out) {
  while (!atomicAdd_system(flag, 0)) {}
  __threadfence_system();
  out[threadIdx.x] = data[threadIdx.x];  // consume
}

__global__ void echo(int* data, int* turn, int rounds) {
  for (int round = 0; round < rounds; round++) {
    while (atomicAdd_system(turn, 0) != 2 * round + 1) {}
    __threadfence_system();
    *data += 1;  // echo
    __threadfence_system();
    atomicAdd_system(turn, 1);
  }
}

__global__ void count(int* total, bool wide) {
  if (wide) atomicAdd_system(total, 1);
  else atomicAdd(total, 1);  // count
}

__global__ void overrun(int* out) { out[threadIdx.x + 1] = 1; }  // overrun

__global__ void expect(const char* text, char first, int* total) {
  assert(*text == first);  // expect
  if (atomicAdd(total, 1) < 0) __threadfence();
}

__global__ void send(Flag data, Flag flag, bool is_fenced) {
  *data = 1;  // send
  if (is_fenced) __threadfence();
  *flag = 1;
}

__global__ void receive(Flag data, Flag flag, int* out) {
  while (!*flag) {}
  __threadfence();
  *out = *data;  // receive
}

__global__ void compare(const int* word, int expected) { assert(*word == expected); }

struct Notice {
  std::mutex mutex;
  std::condition_variable changed;
  bool is_given = false;
  void give() { std::lock_guard<std::mutex> lock(mutex); is_given = true; changed.notify_all(); }
  void take() { std::unique_lock<std::mutex> lock(mutex); changed.wait(lock, [&] { return is_given; }); }
};

int main(int argc, char** words) {
  auto is = [&](const char* name) { return !strcmp(words[1], name); };
  bool fixed = argc > 2 && !strcmp(words[2], "fixed");
  int *data, *out, *managed, *flag, seen = 0;
  cudaStream_t one, two;
  cudaMalloc(&data, N * sizeof(int));
  cudaMalloc(&out, N * sizeof(int));
  cudaMallocManaged(&managed, N * sizeof(int));
  cudaHostAlloc(&flag, 2 * sizeof(int), cudaHostAllocMapped);
  flag[0] = flag[1] = 0;
  memset(managed, 0, N * sizeof(int));
  cudaMemset(data, 0, N * sizeof(int));
  cudaMemset(out, 0, N * sizeof(int));
  cudaStreamCreateWithFlags(&one, cudaStreamNonBlocking);
  cudaStreamCreateWithFlags(&two, cudaStreamNonBlocking);
  cudaDeviceSynchronize();

  if (is("later_stream")) {
    await<<<1, 1, 0, one>>>(data);
    set<<<1, 1, 0, fixed ? two : one>>>(data);
  }
  if (is("host_only_waits")) {
    await<<<1, 1, 0, one>>>(flag);
    if (!fixed) cudaStreamSynchronize(one);
    *(Flag)flag = 1;
  }
  if (is("host_only_queries")) {
    await<<<1, 1, 0, one>>>(flag);
    if (fixed) *(Flag)flag = 1;
    while (cudaStreamQuery(one) == cudaErrorNotReady) {}
  }
  if (is("host_only_polls")) {
    await<<<1, 1, 0, one>>>(flag);
    set<<<1, 1, 0, one>>>(flag + 1);
    if (fixed) *(Flag)flag = 1;
    while (!((Flag)flag)[1]) {}
  }
  if (is("nobody_signals")) {
    set<<<1, 1, 0, one>>>(flag + !fixed);
    while (!*(Flag)flag) {}  // host poll
  }
  if (is("joined_too_soon")) {
    await<<<1, 1, 0, one>>>(flag);
    std::thread waiter([&] { cudaStreamSynchronize(one); });
    if (!fixed) waiter.join();
    *(Flag)flag = 1;
    if (fixed) waiter.join();
  }
  if (is("host_gives_up")) {
    await<<<1, 1, 0, one>>>(flag);
    for (int tries = 0; tries < 2000 && cudaStreamQuery(one) == cudaErrorNotReady; tries++) {}
    *(Flag)flag = 1;
  }
  if (is("kernel_gives_up")) {
    give_up<<<1, 1, 0, one>>>(flag, flag + 1);
    while (!__atomic_load_n(flag, __ATOMIC_ACQUIRE)) {}
    if (!flag[1]) return 1;
  }
  if (is("busy_kernel")) {
    count_until<<<1, 1, 0, one>>>(flag, data);
    std::thread stopper([&] { std::this_thread::sleep_for(std::chrono::milliseconds(200)); *(Flag)flag = 1; });
    cudaStreamSynchronize(one);
    stopper.join();
  }

  if (is("device_fence_for_host")) {
    publish<<<1, N, 0, one>>>(managed, flag, fixed);
    while (!__atomic_load_n(flag, __ATOMIC_ACQUIRE)) {}
    seen = managed[3];  // read after acquire
    if (seen != 1) return 1;
  }
  if (is("host_fence")) {
    publish<<<1, N, 0, one>>>(managed, flag, true);
    while (!*(Flag)flag) {}
    if (fixed) std::atomic_thread_fence(std::memory_order_acquire);
    seen = managed[3];  // read after fence
  }
  if (is("looks_once")) {
    publish<<<1, N, 0, one>>>(managed, flag, true);
    while (!__atomic_load_n(flag, __ATOMIC_ACQUIRE) && fixed) {}
    seen = managed[3];  // read after one look
  }
  if (is("host_release")) {
    consume<<<1, N, 0, one>>>(managed, flag, out);
    for (int i = 0; i < N; i++) managed[i] = i;  // host data
    if (fixed) __atomic_store_n(flag, 1, __ATOMIC_RELEASE);
    else *(Flag)flag = 1;
    int last;
    cudaStreamSynchronize(one);
    cudaMemcpy(&last, out + N - 1, sizeof last, cudaMemcpyDeviceToHost);
    if (last != N - 1) return 1;
  }
  if (is("ping_pong")) {
    echo<<<1, 1, 0, one>>>(managed, flag, 20);
    for (int round = 0; round < 20; round++) {
      *managed += 1;  // ping
      if (fixed) __atomic_fetch_add(flag, 1, __ATOMIC_RELEASE);
      else __atomic_fetch_add(flag, 1, __ATOMIC_RELAXED);
      while (__atomic_load_n(flag, __ATOMIC_ACQUIRE) != 2 * round + 2) {}
    }
    if (*managed != 40) return 1;
  }
  if (is("launch_after_flag")) {
    publish<<<1, N, 0, one>>>(data, flag, true);
    if (fixed) while (!__atomic_load_n(flag, __ATOMIC_ACQUIRE)) {}
    else while (!__atomic_load_n(flag, __ATOMIC_RELAXED)) {}
    use<<<1, N, 0, two>>>(data, out);
  }
  if (is("host_atomic")) {
    count<<<1, N, 0, one>>>(managed, fixed);
    __atomic_fetch_add(managed, 1, __ATOMIC_RELAXED);  // host count
    cudaStreamSynchronize(one);
    if (*managed != N + 1) return 1;
  }
  if (is("registered")) {
    static int own[N + 1];
    int* mirror;
    cudaHostRegister(own, sizeof own, cudaHostRegisterMapped);
    cudaHostGetDevicePointer(&mirror, own, 0);
    publish<<<1, N, 0, one>>>(mirror, mirror + N, true);
    while (!*(Flag)(own + N)) {}
    if (fixed) std::atomic_thread_fence(std::memory_order_acquire);
    if (own[5] != 1) return 1;  // registered read
  }
  if (is("memcpy")) {
    int copy[N];
    fill<<<1, N, 0, one>>>(managed);
    if (fixed) cudaStreamSynchronize(one);
    memcpy(copy, managed, argc * sizeof(int));  // memcpy
  }

  if (is("other_thread_waited")) {
    Notice notice;
    fill<<<1, N, 0, one>>>(data);
    std::thread waiter([&] { cudaStreamSynchronize(one); notice.give(); });
    if (fixed) notice.take();
    else std::this_thread::sleep_for(std::chrono::milliseconds(100));
    use<<<1, N, 0, two>>>(data, out);
    waiter.join();
  }
  if (is("thread_fills")) {
    std::atomic<bool> is_ready{false};
    std::thread writer([&] { managed[7] = 7; is_ready.store(true, std::memory_order_release); });  // thread write
    while (!is_ready.load(fixed ? std::memory_order_acquire : std::memory_order_relaxed)) {}
    use<<<1, N, 0, one>>>(managed, out);
    writer.join();
  }
  if (is("callback")) {
    static Notice notice;
    fill<<<1, N, 0, one>>>(managed);
    cudaLaunchHostFunc(one, [](void*) { notice.give(); }, nullptr);
    if (fixed) notice.take();
    seen = managed[3];  // read after callback
  }
  if (is("callback_writes")) {
    cudaLaunchHostFunc(one, [](void* to) { ((int*)to)[3] = 5; }, managed);  // callback write
    use<<<1, N, 0, fixed ? one : two>>>(managed, out);
  }

  if (is("two_gpus") || is("two_gpu_atomics")) {
    cudaStream_t far;
    cudaSetDevice(1);
    cudaDeviceEnablePeerAccess(0, 0);
    cudaStreamCreate(&far);
    if (is("two_gpus")) consume<<<1, N, 0, far>>>(data, flag, out);
    else count<<<2, N, 0, far>>>(data, fixed);
    cudaSetDevice(0);
    if (is("two_gpus")) publish<<<1, N, 0, one>>>(data, flag, fixed);
    else count<<<2, N, 0, one>>>(data, fixed);
    cudaStreamSynchronize(far);
  }
  if (is("far_apart")) {
    fill<<<1, N, 0, one>>>(data);
    for (int i = 0; i < 200; i++) add<<<1, N, 0, two>>>(out);
    if (fixed) cudaStreamSynchronize(one);
    use<<<1, N, 0, two>>>(data, out);
  }
  if (is("waived")) {
    fill<<<1, N, 0, one>>>(data);
    use<<<1, N, 0, two>>>(data, out);  // gpusync: allow race: any value will do
    cudaDeviceSynchronize();
    fill<<<1, N, 0, one>>>(data);
    if (fixed) cudaStreamSynchronize(one);
    use<<<1, N, 0, two>>>(data, out);
  }
  if (is("three_faults")) {
    int* spare[2];
    cudaStream_t three;
    cudaStreamCreate(&three);
    for (int i = 0; i < 2; i++) cudaMalloc(&spare[i], N * sizeof(int));
    overrun<<<1, N, 0, three>>>(data);
    for (cudaStream_t stream : {one, two}) fill<<<1, N, 0, stream>>>(spare[0]);
    for (cudaStream_t stream : {one, two}) add<<<1, N, 0, stream>>>(spare[1]);
  }
  if (is("library_writes")) {
    for (int round = 0; round < 4; round++) {
      char* text = (char*)(managed + round % 2);
      cudaStreamSynchronize(round % 2 ? two : one);
      snprintf(text, sizeof(int), "%d", round + !fixed);
      expect<<<1, 1, 0, round % 2 ? two : one>>>(text, '0' + round, out);
    }
  }
  if (is("fails_while_awaited")) {
    await<<<1, 1, 0, one>>>(flag);
    expect<<<1, 1, 0, two>>>((char*)data, 1, out);
    return cudaDeviceSynchronize() == cudaErrorAssert ? 7 : 1;
  }
  if (is("crashes_while_awaited")) {
    await<<<1, 1, 0, one>>>(flag);
    abort();
  }
  if (is("interrupted")) {
    fill<<<1, N, 0, one>>>(data);
    use<<<1, N, 0, two>>>(data, out);
    cudaStreamSynchronize(one);
    kill(getppid(), SIGUSR1);
    sleep(10);
  }
  if (is("awaits_callback") || is("callback_after_timeout")) {
    static Notice notice;
    if (is("awaits_callback")) await<<<1, 1, 0, one>>>(data);
    else give_up<<<1, 1, 0, one>>>(data, out);
    cudaLaunchHostFunc(one, [](void*) { notice.give(); }, nullptr);
    if (fixed) set<<<1, 1, 0, two>>>(data);
    notice.take();
  }
  if (is("graph_and_stream")) {
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    cudaStreamBeginCapture(one, cudaStreamCaptureModeGlobal);
    fill<<<1, N, 0, one>>>(data);
    cudaStreamEndCapture(one, &graph);
    cudaGraphInstantiate(&executable, graph);
    cudaGraphLaunch(executable, one);  // graph launch
    use<<<1, N, 0, fixed ? one : two>>>(data, out);
  }
#ifdef PREBUILT
  void await_elsewhere(int*);
  int read_elsewhere(int*);
  if (is("prebuilt_flag")) {
    publish<<<1, N, 0, one>>>(managed, flag, true);
    await_elsewhere(flag);
    if (managed[3] != 1) return 1;
  }
  if (is("refill") || is("refill_in_place")) {
    cudaEvent_t copied;
    cudaEventCreate(&copied);
    for (int round = 0; round < 2; round++) {
      snprintf((char*)flag, 2, "%d", round);  // The C library's writes are not seen.
      cudaMemcpyAsync(data + 2 + round, flag, sizeof(int), cudaMemcpyHostToDevice, one);
      if (is("refill_in_place")) compare<<<1, 1, 0, one>>>(flag, '0' + round);
      cudaEventRecord(copied, one);
      compare<<<1, 1, 0, one>>>(data + 2 + round, '0' + round);
      if (round) receive<<<1, 1, 0, one>>>(data, data + 1, out);
      else send<<<1, 1, 0, two>>>(data, data + 1, fixed);
      cudaEventSynchronize(copied);
    }
  }
  if (is("prebuilt_read")) {
    fill<<<1, N, 0, one>>>(managed);
    if (fixed) cudaStreamSynchronize(one);
    seen = read_elsewhere(managed);
  }
#endif
  return cudaDeviceSynchronize();
}
