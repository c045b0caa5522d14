// The folder's name makes this a library's header.
__device__ inline void scatter(int* slots, int rank, int item) { slots[rank] = item; }
