// Correct: block 1 stops at an instruction that is not modelled, which must not set off block 0's watchdog.
__global__ void k(int* flag) {
  if (blockIdx.x == 1) {
    asm volatile("{ .reg .b32 r; mov.u32 r, %%pm0; st.u32 [%0], r; }" ::"l"(flag));
    atomicExch(flag, 1);
    return;
  }
  long long start = clock64();
  while (!*(volatile int*)flag)
    if (clock64() - start > 200000000000LL) __trap();
}
int main() { int* p; cudaMalloc(&p, 4); cudaMemset(p, 0, 4); k<<<2, 1>>>(p); return cudaDeviceSynchronize(); }
