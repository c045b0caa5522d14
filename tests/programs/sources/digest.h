// The input of the Thrust and CUB programs, and the way that they print a result.
#include <cstdio>
#include <cstdlib>
#include <vector>

inline std::vector<int> numbers(int count, char** words) {
  std::vector<int> drawn(count > 1 ? atoi(words[1]) : 50000);
  unsigned state = 1;
  for (int& each : drawn) each = (state = state * 1664525 + 1013904223) >> 8;
  return drawn;
}

inline void digest(const char* what, const int* data, size_t count) {
  std::vector<int> host(count);
  if (cudaMemcpy(host.data(), data, count * sizeof(int), cudaMemcpyDeviceToHost)) exit(1);
  unsigned long long hash = 0;
  for (int each : host) hash = hash * 1000003 + unsigned(each);
  printf("%s: %zu values from %d to %d, hash %016llx\n", what, count, host.front(), host.back(), hash);
}
