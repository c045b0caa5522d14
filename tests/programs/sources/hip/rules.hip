// `rules NAME` has one fault, and `rules NAME fixed` is its twin. A comment names each line that a finding marks.
#include <hip/hip_runtime.h>

#include <cassert>
#include <cstdio>
#include <cstring>

#define CHECK(call) assert((call) == hipSuccess)

__global__ void fill(int* x) { x[threadIdx.x] = 7; }  // fill
__global__ void use(const int* x, int* out) { out[threadIdx.x] = x[threadIdx.x]; }  // use

__global__ void send(int* x, int* flag) {
  *x = 7;  // send
  __hip_atomic_fetch_add(flag, 1, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_SYSTEM);  // raise
}

__global__ void receive(const int* x, int* flag, int* out) {
  while (!__hip_atomic_load(flag, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_SYSTEM)) {}  // await
  *out = *x;  // receive
}

template <bool kIsFenced>
__global__ void reverse(int* x) {
  __shared__ int tile[4];
  tile[threadIdx.x] = threadIdx.x;  // stage
  if (kIsFenced) __syncwarp();
  x[threadIdx.x] = tile[3 - threadIdx.x];  // swap
}

// The other lanes do not run the vote, so it is not where they wait for lane 3.
template <bool kIsFenced>
__global__ void tally(int* x, bool votes) {
  __shared__ int total;
  if (threadIdx.x == 0) total = 0;
  __syncthreads();
  int voters = 0;
  if (!votes) {
    atomicAdd(&total, 1);
  } else if (threadIdx.x == 3) {
    total = 4;
    voters = __popcll(__ballot(1));
  }
  if (kIsFenced) __syncwarp();
  x[threadIdx.x] = total + voters;
}

struct Pointers {
  int *one, *other;
};

__global__ void collide(Pointers both) {
  *both.one = blockIdx.x;  // first
  *both.other = blockIdx.x;  // second
}

// Neither waits, and the reader leaves it to the host to compare what it saw.
template <bool kIsWide>
__global__ void pass_message(volatile int* words, volatile int* seen, bool writes) {
  if (writes) words[0] = 1; else seen[1] = words[1];  // first
  kIsWide ? __threadfence_system() : __threadfence();
  if (writes) words[1] = 1; else seen[0] = words[0];  // second
}

constexpr int kBytes = 4 * sizeof(int);

int* on_device(unsigned flags = hipDeviceMallocDefault) {
  int* x;
  CHECK(hipExtMallocWithFlags((void**)&x, kBytes, flags));
  CHECK(hipMemset(x, 0, kBytes));
  CHECK(hipDeviceSynchronize());
  return x;
}

int* on_host(unsigned flags = hipHostMallocDefault) {
  int* x;
  CHECK(hipHostMalloc(&x, kBytes, flags));
  memset(x, 0, kBytes);
  return x;
}

hipStream_t new_stream() {
  hipStream_t stream;
  CHECK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
  return stream;
}

void host_receives(int* x, int* flag) {
  send<<<1, 1>>>(x, flag);
  while (!__atomic_load_n(flag, __ATOMIC_ACQUIRE)) {}  // poll
  assert(*x == 7);  // read
}

int main(int count, char** words) {
  auto is = [&](const char* name) { return !strcmp(words[1], name); };
  bool fixed = count > 2;
  int *x = on_device(), *out = on_device(), *pinned = on_host(), pageable[4] = {};
  hipStream_t first = new_stream(), second = new_stream();
  hipEvent_t event;

  if (is("streams")) {
    CHECK(hipEventCreate(&event));
    fill<<<1, 4, 0, first>>>(x);
    CHECK(hipEventRecord(event, first));
    if (fixed) CHECK(hipStreamWaitEvent(second, event));
    use<<<1, 4, 0, second>>>(x, out);
  } else if (is("upload")) {  // In CUDA, neither form waits.
    if (fixed) CHECK(hipMemcpy(x, pageable, kBytes, hipMemcpyHostToDevice));
    else CHECK(hipMemcpyAsync(x, pageable, kBytes, hipMemcpyHostToDevice));  // copy
    use<<<1, 4, 0, second>>>(x, out);
  } else if (is("download")) {  // In CUDA, only the faulty form waits.
    fill<<<1, 4, 0, first>>>(x);
    CHECK(hipMemcpyAsync(fixed ? pageable : on_host(), pinned, kBytes, hipMemcpyDefault, first));
    use<<<1, 4, 0, second>>>(x, out);
  } else if (is("memset")) {
    int* managed;
    CHECK(hipMallocManaged(&managed, kBytes));
    CHECK(hipMemset(fixed ? managed : x, 1, kBytes));  // copy
    use<<<1, 4, 0, second>>>(fixed ? managed : x, out);
  } else if (is("peer_copy")) {  // In CUDA, it takes turns with every stream.
    CHECK(hipSetDevice(1));
    int *far = on_device(), *far_out = on_device();
    hipStream_t far_stream = new_stream();
    CHECK(hipSetDevice(0));
    CHECK(hipMemcpyPeer(far, 1, x, 0, kBytes));  // copy
    CHECK(hipSetDevice(1));
    use<<<1, 4, 0, fixed ? nullptr : far_stream>>>(far, far_out);
  } else if (is("timing_event")) {
    CHECK(hipEventCreateWithFlags(&event, fixed ? hipEventReleaseToSystem : hipEventDisableSystemFence));
    fill<<<1, 4>>>(pinned);
    CHECK(hipEventRecord(event));
    CHECK(hipEventSynchronize(event));
    assert(pinned[0] == 7);  // read
  } else if (is("stream_value")) {
    uint64_t* signal;
    CHECK(hipExtMallocWithFlags((void**)&signal, 8, hipMallocSignalMemory));
    *signal = 0;
    CHECK(hipStreamWaitValue64(second, signal, fixed ? 2 : 1, hipStreamWaitValueGte));
    use<<<1, 4, 0, second>>>(x, out);
    CHECK(hipStreamWriteValue64(first, signal, 1, 0));
    fill<<<1, 4, 0, first>>>(x);
    CHECK(hipStreamWriteValue64(first, signal, 2, 0));
  } else if (is("unmet_value")) {
    CHECK(hipStreamWriteValue32(first, x, 6, 0));
    CHECK(hipStreamWaitValue32(first, x, 2, hipStreamWaitValueEq, fixed ? 3 : 7));  // wait
  } else if (is("several_gpus")) {
    CHECK(hipSetDevice(1));
    int* far = on_device();
    void *own[] = {&x}, *others[] = {&pinned, &far};
    hipLaunchParams launches[] = {{(void*)fill, 1, 4, own, 0, first}, {(void*)use, 1, 4, others, 0, new_stream()}};
    fill<<<1, 4, 0, first>>>(pinned);
    CHECK(hipExtLaunchMultiKernelMultiDevice(launches, 2, fixed ? 0 : hipCooperativeLaunchMultiDeviceNoPreSync));
  } else if (is("coarse_flag")) {
    host_receives(pinned, on_host(fixed ? hipHostMallocCoherent : hipHostMallocPortable));
  } else if (is("coarse_data")) {
    host_receives(on_host(fixed ? hipHostMallocMapped : hipHostMallocNonCoherent), pinned);
  } else if (is("coarse_registered")) {
    static int flag[16];
    CHECK(hipHostRegister(flag, sizeof flag, fixed ? hipHostRegisterMapped : hipExtHostRegisterCoarseGrained));
    host_receives(pinned, flag);
  } else if (is("coarse_input")) {  // A later kernel starts with fresh caches.
    int* input = on_host(hipHostMallocNonCoherent);
    receive<<<1, 1>>>(fixed ? x : input, pinned, out);
    if (fixed) use<<<1, 1>>>(input, out);
    *input = 7;  // write
    __atomic_store_n(pinned, 1, __ATOMIC_RELEASE);
  } else if (is("coarse_output")) {  // An earlier kernel has written its caches back.
    int* output = on_host(hipHostMallocNonCoherent);
    if (fixed) fill<<<1, 1>>>(output);
    send<<<1, 1>>>(fixed ? x : output, pinned);
    while (!__atomic_load_n(pinned, __ATOMIC_ACQUIRE)) {}
    assert(*output == 7);  // read
  } else if (is("peer_flag") || is("peer_data")) {
    int* flag = on_device(fixed || is("peer_data") ? hipDeviceMallocFinegrained : hipDeviceMallocDefault);
    int* data = on_device(fixed || is("peer_flag") ? hipDeviceMallocUncached : hipDeviceMallocDefault);
    receive<<<1, 1>>>(data, flag, out);
    CHECK(hipSetDevice(1));
    CHECK(hipDeviceEnablePeerAccess(0, 0));
    send<<<1, 1>>>(data, flag);
  } else if (is("message_test")) {
    auto kernel = fixed ? pass_message<true> : pass_message<false>;
    kernel<<<1, 1>>>(x, out, true);
    CHECK(hipSetDevice(1));
    CHECK(hipDeviceEnablePeerAccess(0, 0));
    kernel<<<1, 1>>>(x, out, false);
  } else if (is("within_a_wave")) {
    (fixed ? reverse<true> : reverse<false>)<<<1, 4>>>(x);
    CHECK(hipMemcpy(pageable, x, kBytes, hipMemcpyDeviceToHost));
    printf("%d %d\n", pageable[0], pageable[3]);
  } else if (is("within_an_overlapping_wave")) {
    fill<<<1, 4, 0, first>>>(out);
    (fixed ? reverse<true> : reverse<false>)<<<1, 4, 0, second>>>(pinned);
    CHECK(hipDeviceSynchronize());
    printf("%d %d\n", pinned[0], pinned[3]);
  } else if (is("after_an_atomic") || is("after_a_vote")) {
    (fixed ? tally<true> : tally<false>)<<<1, 4>>>(x, is("after_a_vote"));
    CHECK(hipMemcpy(pageable, x, kBytes, hipMemcpyDeviceToHost));
    printf("%d\n", pageable[0]);
  } else if (is("one_name")) {
    collide<<<fixed ? 1 : 2, 1>>>(Pointers{x, out});
  } else if (is("inner_memset")) {
    CHECK(hipMemsetD32(x + fixed, 1, 2));  // copy
    use<<<1, 4, 0, second>>>(x, out);
  } else if (is("freed")) {
    if (!fixed) CHECK(hipFree(x));
    fill<<<1, 4>>>(x);
  } else if (is("host_pointer")) {
    fill<<<1, 4>>>(fixed ? x : pageable);
  } else if (is("uncovered")) {
    size_t granule;
    CHECK(hipMemGetAllocationGranularity(&granule, nullptr, hipMemAllocationGranularityMinimum));
  } else if (is("rejected")) {
    hipLaunchKernelGGL(fill, 1, fixed ? 4 : 2048, 0, 0, x);
  } else {
    return 2;
  }
  for (int gpu : {0, 1}) CHECK(hipSetDevice(gpu) || hipDeviceSynchronize() ? hipErrorUnknown : hipSuccess);
}
