// Clean kernels, for 2 work-groups of 128. `g` and `out` have 512 zeros each.
//
// A comment of the form `KIND: CODE => ADVICE` makes a faulty twin, in which CODE takes the place of that line.
// ADVICE is part of its fix, which must work, or of its hint if it starts with `hint`.

#define ME get_local_id(0)
#define ALL get_global_id(0)
#define GROUP get_group_id(0)
#define LOCAL_BARRIER() barrier(CLK_LOCAL_MEM_FENCE)

kernel void local_exchange(global int* g, global int* out) {
  local int tile[128];
  tile[ME] = ALL;
  barrier(CLK_LOCAL_MEM_FENCE);
  // race: => add `barrier(CLK_LOCAL_MEM_FENCE)`
  // race: barrier(CLK_GLOBAL_MEM_FENCE); => `CLK_LOCAL_MEM_FENCE`
  // race: barrier(0); => `CLK_LOCAL_MEM_FENCE`
  // race: mem_fence(CLK_LOCAL_MEM_FENCE); => `barrier(CLK_LOCAL_MEM_FENCE)`
  // race: sub_group_barrier(CLK_LOCAL_MEM_FENCE); => `barrier(CLK_LOCAL_MEM_FENCE)`
  // race: g[ALL] = work_group_reduce_add(1); => `barrier(CLK_LOCAL_MEM_FENCE)`
  // barrier: if (ME < 64) barrier(CLK_LOCAL_MEM_FENCE); else barrier(CLK_LOCAL_MEM_FENCE); => hint
  out[ALL] = tile[127 - ME];
}

kernel void global_exchange(global int* g, global int* out) {
  g[ALL] = ME;
  work_group_barrier(CLK_GLOBAL_MEM_FENCE);
  // race: => add `barrier(CLK_GLOBAL_MEM_FENCE)`
  // race: barrier(CLK_LOCAL_MEM_FENCE); => `CLK_GLOBAL_MEM_FENCE`
  // race: work_group_barrier(CLK_LOCAL_MEM_FENCE, memory_scope_device); => `CLK_GLOBAL_MEM_FENCE`
  out[ALL] = g[ALL ^ 127];
}

kernel void both_spaces(global int* g, global int* out) {
  local int tile[128];
  tile[ME] = 1;
  g[ALL] = 2;
  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
  // race: => barrier(
  // race: barrier(CLK_LOCAL_MEM_FENCE); => `CLK_GLOBAL_MEM_FENCE`
  out[ALL] = g[ALL ^ 127] + tile[127 - ME];
}

kernel void flags_at_run_time(global int* g, global int* out) {
  local int tile[128];
  tile[ME] = ALL;
  barrier(g[0] ? CLK_GLOBAL_MEM_FENCE : CLK_LOCAL_MEM_FENCE);
  // race: barrier(g[0] ? CLK_LOCAL_MEM_FENCE : CLK_GLOBAL_MEM_FENCE); => `CLK_LOCAL_MEM_FENCE`
  out[ALL] = tile[127 - ME];
}

kernel void early_return(global int* g, global int* out) {
  local int first;
  if (ME == 0) first = 7;
  if (GROUP == 1) return;
  // barrier: if (ALL >= 100) return; => hint
  // barrier: if (ALL >= 64) return; => hint
  barrier(CLK_LOCAL_MEM_FENCE);
  out[ALL] = first;
}

kernel void whole_work_group(global int* g, global int* out) {
  int sum = 0;
  if (GROUP == 0)
  // barrier: if (ALL < 100) => hint
    sum = work_group_reduce_add(1);
  out[ALL] = sum;
}

kernel void whole_sub_group(global int* g, global int* out) {
  if (ME < 64)
  // lane: if (ME < 20) => hint
    out[ALL] = sub_group_reduce_add(1);
  if (ME % 3) g[ALL] = sub_group_non_uniform_reduce_add(1);
}

kernel void within_sub_group(global int* g, global int* out) {
  local int tile[128];
  tile[ME] = get_sub_group_local_id();
  sub_group_barrier(CLK_LOCAL_MEM_FENCE);
  // race: => add `sub_group_barrier(CLK_LOCAL_MEM_FENCE)`
  // race: sub_group_barrier(CLK_GLOBAL_MEM_FENCE); => `CLK_LOCAL_MEM_FENCE`
  // race: sub_group_barrier(0); => `CLK_LOCAL_MEM_FENCE`
  out[ALL] = tile[ME ^ 1];
}

kernel void no_lockstep(global int* g, global int* out) {
  volatile local int tile[128];
  tile[ME] = ALL;
  barrier(CLK_LOCAL_MEM_FENCE);
  // race: => add `barrier(CLK_LOCAL_MEM_FENCE)`
  // race: barrier(CLK_GLOBAL_MEM_FENCE); => add `CLK_LOCAL_MEM_FENCE`
  out[ALL] = tile[ME ^ 1];
}

kernel void crowded_line(global int* g, global int* out) {
  local int tile[128];
  tile[ME] = ALL;
  barrier(CLK_LOCAL_MEM_FENCE);
  // race: => add `barrier(CLK_LOCAL_MEM_FENCE)`
  out[ALL] = tile[127 - ME]; barrier(CLK_LOCAL_MEM_FENCE);
}

kernel void under_guard(global int* g, global int* out) {
  local int tile[4];
  int me = ME, count = 128 + g[0];
  if (me < count) {
    if (me == 0)
      for (int i = 0; i < 4; i++) tile[i] = i;
    barrier(CLK_LOCAL_MEM_FENCE);
    // race: => split the `if`
    int sum = 0;
    for (int i = 0; i < 4; i++) sum += tile[i];
    out[ALL] = sum;
  }
}

kernel void both_sides(global int* g, global int* out) {
  local int tile[128];
  local int* data = tile;
  // race: global int* data = g + 128 * GROUP; => to the flags on line 17, and add `CLK_GLOBAL_MEM_FENCE` to the flags on line 19
  for (int round = 0; round < 3; round++) {
    if (ME == 70) data[0] = round;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (ME == 0) out[GROUP] += data[0];
    barrier(CLK_LOCAL_MEM_FENCE);
  }
}

kernel void in_macro(global int* g, global int* out) {
  g[ALL] = ME;
  barrier(CLK_GLOBAL_MEM_FENCE);
  // race: LOCAL_BARRIER(); => add `CLK_GLOBAL_MEM_FENCE` to the flags on line 9
  out[ALL] = g[ALL ^ 127];
}

kernel void plain_flag(global int* g, global int* out) {
  if (ME == 0) {
    atomic_xchg(&g[GROUP], 1);
    // race: g[GROUP] = 1; => atomic_xchg
  } else if (ME == 64) {
    while (!atomic_or(&g[GROUP], 0)) {}
    // race: while (!g[GROUP]) {} => atomic_or
  }
}

kernel void scope_in_1_2(global int* g, global int* out) {
  if (ME != 0) return;
  g[1 + GROUP] = 7;
  mem_fence(CLK_GLOBAL_MEM_FENCE);
  if (atomic_inc(&g[0]) != 1) return;
  mem_fence(CLK_GLOBAL_MEM_FENCE);
  out[0] = g[1 + GROUP];
  // race: out[0] = g[1] + g[2]; => memory_scope_device)` in place of `mem_fence(CLK_GLOBAL_MEM_FENCE)` on line 15, which needs `-cl-std=CL2.0`
}

kernel void legacy_counters(global int* g, global int* out) {
  local int count;
  if (ME == 0) count = 0;
  // uninitialised: => hint
  barrier(CLK_LOCAL_MEM_FENCE);
  atomic_inc(&count);
  // race: count += 1; => atomic_add
  barrier(CLK_LOCAL_MEM_FENCE);
  if (ME == 0)
    atomic_add(&g[0], count);
    // race: g[0] += count; => atomic_add
  out[atom_inc(&g[1])] = ALL;
}

kernel void legacy_float_sum(global int* g, global int* out) {
  volatile global float* total = (volatile global float*)g;
  union { uint bits; float number; } old, sum;
  if (ME < 4) do {
    old.number = *total;
    sum.number = old.number + 1.0f;
  } while (atomic_cmpxchg((volatile global uint*)total, old.bits, sum.bits) != old.bits);
  // race: } while (*total = sum.number, 0); => hint
}

kernel void no_atomic_for_floats(global int* g, global int* out) {
  global float* total = (global float*)g;
  total[ALL] += 1;
  // race: total[0] += 1; => hint
}

kernel void components_and_private_arrays(global int* g, global int* out) {
  local int4 tile[128];
  int own[4];
  own[g[0]] = 1;
  // bounds: own[g[0] + 4] = 1; => hint
  // uninitialised: own[g[0] + 1] = 1; => hint a private array
  tile[ME].y = own[g[1]] + 1;
  barrier(CLK_LOCAL_MEM_FENCE);
  out[ALL] = tile[127 - ME].y;
  // uninitialised: out[ALL] = tile[127 - ME].x + 1; => hint local memory
}

kernel void legacy_message(global int* g, global int* out) {
  if (ME == 0) {
    g[2 + GROUP] = 7;
    write_mem_fence(CLK_GLOBAL_MEM_FENCE);
    // race: => mem_fence(CLK_GLOBAL_MEM_FENCE)`
    // race: write_mem_fence(CLK_LOCAL_MEM_FENCE); => `CLK_GLOBAL_MEM_FENCE`
    // race: read_mem_fence(CLK_GLOBAL_MEM_FENCE); => use `mem_fence(
    atomic_xchg(&g[GROUP], 1);
  } else if (ME == 64) {
    while (!atomic_or(&g[GROUP], 0)) {}
    read_mem_fence(CLK_GLOBAL_MEM_FENCE);
    // race: => mem_fence(CLK_GLOBAL_MEM_FENCE)`
    out[GROUP] = g[2 + GROUP];
  }
}

kernel void last_group(global int* g, global int* out) {
  if (ME != 0) return;
  g[1 + GROUP] = 7;
  atomic_work_item_fence(CLK_GLOBAL_MEM_FENCE, memory_order_release, memory_scope_device);
  // race: => `atomic_work_item_fence(CLK_GLOBAL_MEM_FENCE, memory_order_release, memory_scope_device)`
  // race: mem_fence(CLK_GLOBAL_MEM_FENCE); => memory_scope_device
  // race: atomic_work_item_fence(CLK_LOCAL_MEM_FENCE, memory_order_seq_cst, memory_scope_device); => `CLK_GLOBAL_MEM_FENCE`
  // race: atomic_work_item_fence(CLK_GLOBAL_MEM_FENCE, memory_order_release, memory_scope_work_group); => `memory_scope_device`
  // race: atomic_work_item_fence(CLK_GLOBAL_MEM_FENCE, memory_order_acquire, memory_scope_device); => `memory_order_acq_rel`
  if (atomic_inc(&g[0]) != 1) return;
  atomic_work_item_fence(CLK_GLOBAL_MEM_FENCE, memory_order_acquire, memory_scope_device);
  out[0] = g[1] + g[2];
}

kernel void message(global int* g, global int* out) {
  global atomic_int* flag = (global atomic_int*)g;
  if (ALL == 0) {
    g[1] = 7;
    atomic_store_explicit(flag, 1, memory_order_release, memory_scope_device);
    // race: atomic_store_explicit(flag, 1, memory_order_relaxed); => `memory_order_release`
    // race: atomic_store_explicit(flag, 1, memory_order_release, memory_scope_work_group); => `memory_scope_device`
    // race: atomic_store_explicit(flag, 1, g[9] ? memory_order_release : memory_order_relaxed); => add `atomic_work_item_fence(
    // assert: atomic_store_explicit(flag, 1, memory_order_acquire); => hint
  } else if (ALL == 128) {
    while (!atomic_load(flag)) {}
    // race: while (!atomic_load_explicit(flag, memory_order_relaxed)) {} => `memory_order_acquire`
    out[0] = g[1];
  }
}

kernel void flag_in_other_space(global int* g, global int* out) {
  local atomic_int flag;
  if (ME == 0) atomic_init(&flag, 0);
  barrier(CLK_LOCAL_MEM_FENCE);
  if (ME == 0) {
    g[GROUP] = 7;
    atomic_store_explicit(&flag, 1, memory_order_seq_cst, memory_scope_work_group);
    // race: atomic_store_explicit(&flag, 1, memory_order_release, memory_scope_work_group); => CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE
  } else if (ME == 64) {
    while (!atomic_load_explicit(&flag, memory_order_relaxed, memory_scope_work_group)) {}
    mem_fence(CLK_GLOBAL_MEM_FENCE | CLK_LOCAL_MEM_FENCE);
    // race: mem_fence(CLK_GLOBAL_MEM_FENCE); => `CLK_LOCAL_MEM_FENCE`
    out[GROUP] = g[GROUP];
  }
}

kernel void volatile_message(volatile global int* g, global int* out) {
  volatile local int flag;
  if (ME == 0) flag = 0;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (ME == 0) {
    g[GROUP] = 7;
    mem_fence(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    // race: => add `mem_fence(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)`
    // race: mem_fence(CLK_LOCAL_MEM_FENCE); => add `CLK_GLOBAL_MEM_FENCE`
    flag = 1;
  } else if (ME == 64) {
    while (!flag) {}
    mem_fence(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    out[GROUP] = g[GROUP];
  }
}

kernel void lock(global int* g, global int* out) {
  global atomic_int* mutex = (global atomic_int*)g;
  if (ME % 64) return;
  // hang: if (ME % 16) return; => hint
  int unlocked;
  do {
    unlocked = 0;
  } while (!atomic_compare_exchange_weak_explicit(mutex, &unlocked, 1, memory_order_acquire, memory_order_relaxed));
  // race: } while (!atomic_compare_exchange_weak_explicit(mutex, &unlocked, 1, memory_order_relaxed, memory_order_relaxed)); => `memory_order_acquire`
  out[0] += 1;
  atomic_flag_clear_explicit((global atomic_flag*)mutex, memory_order_release);
  // race: atomic_flag_clear_explicit((global atomic_flag*)mutex, memory_order_relaxed); => `memory_order_release`
}

kernel void grid_barrier(global int* g, global int* out) {
  g[2 + ALL] = ALL;
  work_group_barrier(CLK_GLOBAL_MEM_FENCE, memory_scope_device);
  // race: barrier(CLK_GLOBAL_MEM_FENCE); => memory_scope_device
  if (ME == 0) {
    atomic_inc(g);
    while (atomic_add(g, 0) < 2) {}
  }
  work_group_barrier(CLK_GLOBAL_MEM_FENCE, memory_scope_device);
  // race: work_group_barrier(CLK_GLOBAL_MEM_FENCE, memory_scope_work_group); => memory_scope_device
  out[ALL] = g[2 + (ALL ^ 255)];
}

kernel void copy_in(global int* g, global int* out) {
  local int first[128], second[128];
  event_t early = async_work_group_copy(first, g, 128, 0);
  event_t late = async_work_group_copy(second, g + 128, 64, 0);
  async_work_group_copy(second + 64, g + 192, 64, late);
  wait_group_events(1, &early);
  // race: => hint wait_group_events
  // race: barrier(CLK_LOCAL_MEM_FENCE); => hint wait_group_events
  out[ALL] = first[ME];
  // race: out[ALL] = second[ME]; => hint wait_group_events
  wait_group_events(1, &late);
  out[256 + ALL] = second[ME];
}

kernel void copy_out(global int* g, global int* out) {
  local int tile[128];
  tile[ME] = ALL;
  barrier(CLK_LOCAL_MEM_FENCE);
  // race: => add `barrier(CLK_LOCAL_MEM_FENCE)`
  event_t copied = async_work_group_strided_copy(out + GROUP, tile, 128, 2, 0);
  wait_group_events(1, &copied);
}
