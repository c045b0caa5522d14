// The kernels that stand for a stream's writes to memory and its waits for it.
// A value and a mask are as wide as the register in which the call passed them.
#include <stdint.h>

enum Comparison { kAtLeast, kEqual, kAnd, kNor };

template <typename Word>
__device__ void write_value(Word* word, Word value) {
  __hip_atomic_store(word, value, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_SYSTEM);
}

template <typename Word>
__device__ void wait_for_value(Word* word, Word value, Word mask, Comparison comparison) {
  for (bool is_met = false; !is_met;) {
    Word found = __hip_atomic_load(word, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_SYSTEM) & mask;
    is_met = comparison == kAtLeast ? found >= value
             : comparison == kEqual ? found == value
             : comparison == kAnd   ? (found & value) != 0
                                    : (~(found | value) & mask) != 0;
  }
}

extern "C" {
__global__ void hipStreamWriteValue32(uint32_t* word, uint64_t value) { write_value<uint32_t>(word, value); }

__global__ void hipStreamWriteValue64(uint64_t* word, uint64_t value) { write_value<uint64_t>(word, value); }

__global__ void hipStreamWaitValue32(uint32_t* word, uint64_t value, uint64_t mask, Comparison comparison) {
  wait_for_value<uint32_t>(word, value, mask, comparison);
}

__global__ void hipStreamWaitValue64(uint64_t* word, uint64_t value, uint64_t mask, Comparison comparison) {
  wait_for_value<uint64_t>(word, value, mask, comparison);
}
}
