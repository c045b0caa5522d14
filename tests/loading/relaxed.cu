// Algorithms that are relaxed on purpose. Each is right as it stands, and leaves a known value in out[0].
#define KERNEL(name) extern "C" __global__ void name(int* data, int* flags, int* out)

__device__ int global_id() { return blockIdx.x * blockDim.x + threadIdx.x; }

// grid=3 block=8 out0=-96
KERNEL(bound_with_a_work_queue) {
  for (int item; (item = atomicAdd(flags, 1)) < 97;) {
    int cost = -(item * 37 % 97);
    if (cost >= *(volatile int*)out) continue;
    atomicAdd(data, 1);
    atomicMin(out, cost);
  }
}

// grid=4 block=8 out0=64
KERNEL(two_tickets_in_either_order) {
  for (int round = 0; round < 2; round++) {
    int slot = atomicAdd(out, 1);
    if (slot < 100) data[slot] = atomicAdd(flags, 2);
  }
}

// grid=4 block=8 out0=0
KERNEL(lists_built_by_exchange) {
  for (int round = 0; round < 2; round++) {
    int node = 1 + 2 * global_id() + round, next = atomicExch(flags + (global_id() + round) % 2, node);
    if (next) data[node] = next;
  }
}

__device__ int root(volatile int* parent, int node) {
  for (int above; (above = parent[node]); node = above)
    if (int higher = parent[above]) parent[node] = higher;
  return node;
}

// grid=4 block=8 out0=32
KERNEL(union_find) {
  int a = 1 + global_id() * 7 % 32, b = a + 1;
  while ((a = root(data, a)) != (b = root(data, b)))
    if (!atomicCAS(data + max(a, b), 0, min(a, b))) {
      atomicAdd(out, 1);
      break;
    }
}

// grid=4 block=8 out0=8
KERNEL(table_with_lookups) {
  volatile int *keys = flags, *values = data;
  int key = 1 + global_id() % 8, slot = key * 3 % 16;
  if (!keys[slot] && !atomicCAS(flags + slot, 0, key)) values[slot] = key, atomicAdd(out, 1);
  key = 1 + (key + 2) % 8, slot = key * 3 % 16;
  if (keys[slot] == key) out[1 + global_id()] = values[slot];
}

// grid=2 block=1 out0=0
KERNEL(sequence_lock) {
  volatile int *version = flags, *pair = data;
  if (blockIdx.x == 0) {
    for (int i = 1; i <= 2; i++) {
      *version = 2 * i - 1;
      __threadfence();
      pair[0] = i, pair[1] = -i;
      __threadfence();
      *version = 2 * i;
    }
    return;
  }
  int before, sum;
  do {
    before = *version;
    __threadfence();
    sum = pair[1];
    sum += pair[0];
    __threadfence();
  } while (before % 2 || before != *version);
  out[0] = sum;
}

// grid=2 block=1 out0=0
KERNEL(fenced_message_test_of_two_words) {
  volatile int *message = data, *ready = flags;
  if (blockIdx.x == 0) {
    message[0] = 1;
    message[1] = 2;
    __threadfence();
    *ready = 1;
  } else {
    out[1] = *ready;
    __threadfence();
    out[2] = message[1];
    out[3] = message[0];
  }
}

// grid=2 block=1 out0=3
KERNEL(each_word_is_polled) {
  volatile int* words = data;
  if (blockIdx.x == 0) {
    words[0] = 1;
    words[1] = 2;
  } else {
    int first, second;
    while (!(second = words[1])) {}
    while (!(first = words[0])) {}
    out[0] = first + second;
  }
}

// grid=4 block=1 out0=4
KERNEL(counter_read_again_after_the_wait) {
  atomicAdd(flags, 1);
  while (atomicAdd(flags, 0) < gridDim.x) {}
  if (blockIdx.x == 0) out[0] = *(volatile int*)flags;
}

// grid=4 block=8 out0=0
KERNEL(statistics_with_a_monitor) {
  atomicAdd(data, 1);
  atomicAdd(data + 1, 2);
  if (threadIdx.x == 0) out[1 + blockIdx.x] = ((volatile int*)data)[1] + ((volatile int*)data)[0];
}

// grid=4 block=8 out0=0
KERNEL(stop_flag) {
  volatile int* stop = flags;
  for (int item = global_id(); item < 256 && !*stop; item += 32)
    if (item == 77) *stop = 1;
}

// grid=4 block=8 out0=0
KERNEL(any_match_from_a_work_queue) {
  for (int item; (item = atomicAdd(flags, 1)) < 400;)
    if (item == 3 || item == 390) *(volatile int*)data = item;
}

// grid=4 block=8 out0=100
KERNEL(last_block_resets_the_work_queue) {
  while (atomicAdd(data, 1) < 100) atomicAdd(out, 1);
  if (atomicAdd(flags, 1) == 31) *(volatile int*)data = 0;
}

// grid=3 block=1 out0=1
KERNEL(holders_of_a_lock_raise_one_flag) {
  while (atomicCAS(flags, 0, 1)) {}
  *(volatile int*)out = 1;
  atomicExch(flags, 0);
}

// grid=3 block=32 out0=-96
KERNEL(warps_share_a_bound_and_a_work_queue) {
  for (int item = 0;;) {
    if (threadIdx.x == 0) item = atomicAdd(flags, 1);
    if ((item = __shfl_sync(~0u, item, 0)) >= 97) return;
    int cost = -(item * 37 % 97);
    if (threadIdx.x == item % 32 && cost < *(volatile int*)out) atomicMin(out, cost);
  }
}

// grid=4 block=1 out0=0
KERNEL(look_back_with_a_peek) {
  volatile int* sums = data;
  int b = blockIdx.x, sum = 0;
  if (b > 0)
    while (!(sum = sums[b - 1])) {}
  if (b > 1 && sums[b - 2]) out[b] = 1;
  sums[b] = sum + 1;
}

// grid=1 block=64 out0=0
KERNEL(both_flags_must_be_up) {
  volatile int *row = data, *column = flags;
  if (threadIdx.x == 1) out[1] = *row ? 5 : out[2];
  if (threadIdx.x == 2) {
    *row = 1;
    *column = 1;
  }
  if (threadIdx.x == 40 && *column && *row) out[3] = 1;
}

// grid=4 block=8 out0=16
KERNEL(search_that_claims_nodes_and_peeks_at_depths) {
  volatile int* depth = data;
  for (int step = 0; step < 3; step++) {
    int node = (global_id() * 5 + step) % 16;
    if (!atomicExch(flags + node, 1)) depth[node] = step + 1, atomicAdd(out, 1);
    if (depth[(node + 1) % 16] > step) out[1 + global_id()] = node;
  }
}

// grid=4 block=2 out0=8
KERNEL(list_whose_readers_try_again_at_an_unset_link) {
  volatile int* next = data;  // The head is one more than a node, and so is a link that is set.
  int node = 1 + global_id() * 3 % 8;
  for (int before = 0;;) {
    int link = next[before], after = max(link - 1, 0);
    if (before && !link) continue;
    if (after && after < node) {
      before = after;
      continue;
    }
    next[node] = after + 1;
    if (atomicCAS(data + before, link, node + 1) == link) break;
  }
  atomicAdd(out, 1);
}

// grid=4 block=8 out0=0
KERNEL(pointer_jumping) {
  volatile int* skip = data;
  int node = global_id(), above = node;
  while (above) above = skip[above] ? skip[above] - 1 : above / 2;
  skip[node] = above + 1;
}

// grid=2 block=4 out0=35
KERNEL(union_find_with_a_work_queue) {
  for (int edge; (edge = atomicAdd(flags, 1)) < 70;) {
    int a = 1 + edge * 2 % 70, b = a + 1;
    while ((a = root(data, a)) != (b = root(data, b)))
      if (!atomicCAS(data + max(a, b), 0, min(a, b))) {
        atomicAdd(out, 1);
        break;
      }
  }
}

// grid=4 block=1 out0=0
KERNEL(rare_peek_at_a_level_that_a_lock_guards) {
  for (int round = 0; round < 4 + flags[1]; round++) {
    while (atomicCAS(flags, 0, 1)) {}
    __threadfence();
    if (blockIdx.x == 0 && round == 0) atomicAdd(data, 2);
    if (blockIdx.x == 1 && round == 1 && atomicSub(data, 3) < 3) atomicExch(data, 0);
    __threadfence();
    atomicExch(flags, 0);
    if (round % 3 == 2 && (atomicAdd(data + 1, 0) > 0 || atomicAdd(data, 0) > 0)) out[1 + blockIdx.x] = 1;
    atomicAdd(data + 1, round == 99);
  }
}

// grid=3 block=1 out0=7
KERNEL(look_back_that_falls_back_on_the_input) {
  if (blockIdx.x) {
    int sum = *data + 7;
    __threadfence();
    atomicCAS(out, 0, sum);  // This fails if the input may have been overwritten.
    return;
  }
  atomicExch(out, *data + 7);
  __threadfence();
  *data = 100;
}
