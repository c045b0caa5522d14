// The kernel of argmax.cu, in OpenCL C.
kernel void argmax(global const int* x, global int* best, volatile global int* lock) {
  local int values[256], places[256];
  int me = get_local_id(0), place = get_global_id(0);
  values[me] = x[place] + 12345;
  places[me] = place;
  for (int span = 128; span > 0; span /= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (me < span && values[me + span] > values[me]) {
      values[me] = values[me + span];
      places[me] = places[me + span];
    }
  }
  if (me != 0) return;
  while (atomic_cmpxchg(lock, 0, 1) != 0) {}
  atomic_work_item_fence(CLK_GLOBAL_MEM_FENCE, memory_order_acquire, memory_scope_device);
  if (values[0] > best[0]) {
    best[0] = values[0];
    best[1] = places[0];
  }
  atomic_work_item_fence(CLK_GLOBAL_MEM_FENCE, memory_order_release, memory_scope_device);  // RELEASE
  atomic_xchg(lock, 0);
}
