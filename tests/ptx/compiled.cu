// Copies, virtual calls and libdevice, as nvcc compiles them. Each runs in one block of 128 threads.
#include <cassert>
#include <cooperative_groups.h>
#include <cuda/barrier>
#include <cuda/pipeline>

#pragma nv_diag_suppress static_var_with_dynamic_init
#define KERNEL(name) extern "C" __global__ void name(int* in, int* out)

namespace cg = cooperative_groups;
using Barrier = cuda::barrier<cuda::thread_scope_block>;

KERNEL(barrier_copy) {
    __shared__ Barrier gate;
    __shared__ alignas(16) int tile[256];
    if (threadIdx.x == 0) init(&gate, blockDim.x);
    __syncthreads();
    cuda::memcpy_async(tile + threadIdx.x, in + threadIdx.x, cuda::aligned_size_t<4>(4), gate);
    cuda::memcpy_async(cg::this_thread_block(), tile + 128, in + 128, cuda::aligned_size_t<16>(512), gate);
    gate.arrive_and_wait();
    out[threadIdx.x] = tile[127 - threadIdx.x] + tile[255 - threadIdx.x];
}

KERNEL(pipeline) {
    __shared__ int tiles[2][128];
    auto stages = cuda::make_pipeline();
    for (int i = 0; i < 4; i++) {
        stages.producer_acquire();
        cuda::memcpy_async(&tiles[i % 2][threadIdx.x], in + i * 128 + threadIdx.x, 4, stages);
        stages.producer_commit();
        stages.consumer_wait();
        out[threadIdx.x] += tiles[i % 2][threadIdx.x];
        stages.consumer_release();
    }
}

struct Step {
    __device__ virtual int from(int x) { return x + 1; }
};
struct Leap : Step {
    __device__ int from(int x) override { return x * 2; }
};

KERNEL(virtual_calls) {
    Step step;
    Leap leap;
    Step* chosen = in[threadIdx.x] % 2 ? &step : &leap;
    out[threadIdx.x] = chosen->from(in[threadIdx.x]);
}

KERNEL(maths) {
    float x = in[threadIdx.x];
    out[threadIdx.x] = __float2int_rn(100 * (sinf(x * 1e6f) + expf(-x) + logf(x + 1) + float(pow(double(x), 0.3))));
}

KERNEL(grid_sync) { cg::this_grid().sync(); }

KERNEL(asserting) { assert(in[threadIdx.x] < 0); }
