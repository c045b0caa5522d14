// Two blocks pass a count to and fro, through mailboxes. All but the last hold one word and have one sender.
// A case is whether other writes must be ordered, whether each end has one thread, the rounds and the places.
#include <cuda/atomic>

#include "harness.cuh"

template <class T> using Atomic = cuda::atomic<T, cuda::thread_scope_device>;

struct ReleaseAcquire {
  int word;
  Atomic<int> flag;
  __device__ void send(int number, int message) {
    word = message;
    flag.store(number, cuda::memory_order_release);
  }
  __device__ int receive(int number) {
    while (flag.load(cuda::memory_order_acquire) != number) {}
    return word;
  }
};

struct Threadfence {
  volatile int word, flag;
  __device__ void send(int number, int message) {
    word = message;
    __threadfence();
    flag = number;
  }
  __device__ int receive(int number) {
    while (flag != number) {}
    __threadfence();
    return word;
  }
};

// The message and its number in one word, which orders nothing else.
struct Packed {
  Atomic<unsigned long long> both;
  __device__ void send(unsigned long long number, unsigned message) {
    both.store(number << 32 | message, cuda::memory_order_relaxed);
  }
  __device__ int receive(int number) {
    unsigned long long seen;
    while ((seen = both.load(cuda::memory_order_relaxed)) >> 32 != number) {}
    return seen;
  }
};

// The same for any number of senders and receivers, who each take a ticket for a slot. It too checks for no room.
struct Ticketed {
  static constexpr int SLOTS = 16;
  alignas(128) Atomic<unsigned> sent;
  alignas(128) Atomic<unsigned> received;
  alignas(128) Packed slots[SLOTS];
  __device__ void send(int, unsigned message) {
    unsigned ticket = sent.fetch_add(1, cuda::memory_order_relaxed);
    slots[ticket % SLOTS].send(ticket + 1, message);
  }
  __device__ int receive(int) {
    unsigned ticket = received.fetch_add(1, cuda::memory_order_relaxed);
    return slots[ticket % SLOTS].receive(ticket + 1);
  }
};

// Numbers start again at each launch, which the last number of the launch before cannot be taken for.
template <class Mailbox> __global__ void ping_pong(Mailbox *there, Mailbox *back, int *out, int rounds) {
  if (blockIdx.x == 0) {
    int count = 0;
    for (int number = 1; number <= rounds; number++) {
      there->send(number, count + 1);
      count = back->receive(number);
    }
    *out = count;
  } else {
    for (int number = 1; number <= rounds; number++) back->send(number, there->receive(number) + 1);
  }
}

template <class Mailbox> double time_hop(int rounds, int places) {
  constexpr int APART = 512;
  DeviceArray<char> memory(2 * places * APART);
  auto mailbox = [&](int i) { return reinterpret_cast<Mailbox *>(memory.data + i * APART); };
  double total = 0;
  for (int place = 0; place < places; place++) {
    DeviceArray<int> out(1);
    Mailbox *there = mailbox(2 * place), *back = mailbox(2 * place + 1);
    total += seconds_per_run([&] { ping_pong<<<2, 1>>>(there, back, out.data, rounds); });
    require(out.read()[0] == 2 * rounds, "a message was lost");
  }
  return total / places / (2 * rounds);
}

double measure(const std::string &name, const Case &numbers) {
  long ordered = numbers[0], alone = numbers[1], rounds = numbers[2], places = numbers[3];
  if (name == "libcu++") return time_hop<ReleaseAcquire>(rounds, places);
  if (name == "__threadfence") return time_hop<Threadfence>(rounds, places);
  if (name == "libcu++, tickets") return ordered || alone ? NAN : time_hop<Ticketed>(rounds, places);
  return ordered ? NAN : time_hop<Packed>(rounds, places);
}
