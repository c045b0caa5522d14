// What the parts of the program share. Its kernels are PTX, so that it builds in a second.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <library_types.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SHOW(call) printf("%s: %d\n", #call, (int)(call))
#define OK(call)                                                    \
  do {                                                              \
    if (int failure = (int)(call)) {                                \
      printf("line %d: %s failed: %d\n", __LINE__, #call, failure); \
      exit(1);                                                      \
    }                                                               \
  } while (0)

#define HEAD ".version 8.0\n.target sm_75\n.address_size 64\n"

// add(x, n) adds n and `bonus` to x[thread], and counts its threads. copy(to, from) copies a word a thread.
static const char PTX[] = HEAD R"(
.visible .global .align 4 .u32 bonus = 100;
.visible .global .attribute(.managed) .align 4 .u32 threads;
.visible .entry add(.param .u64 x, .param .u32 n) .maxntid 256, 1, 1 {
  .reg .b32 %r<5>; .reg .b64 %d<3>;
  ld.param.u64 %d0, [x]; ld.param.u32 %r0, [n]; ld.global.u32 %r1, [bonus];
  mov.u32 %r2, %tid.x; mad.wide.u32 %d1, %r2, 4, %d0;
  ld.u32 %r3, [%d1];
  add.u32 %r3, %r3, %r0; add.u32 %r3, %r3, %r1;
  st.u32 [%d1], %r3;
  red.global.add.u32 [threads], 1;
  ret;
}
.visible .entry copy(.param .u64 to, .param .u64 from) {
  .reg .b32 %r<2>; .reg .b64 %d<2>;
  ld.param.u64 %d0, [to]; ld.param.u64 %d1, [from];
  mov.u32 %r0, %tid.x; mad.wide.u32 %d0, %r0, 4, %d0; mad.wide.u32 %d1, %r0, 4, %d1;
  ld.u32 %r1, [%d1];
  st.u32 [%d0], %r1;
  ret;
}
)";

static CUfunction kernel(const char* name, const void* image = PTX) {
  CUmodule module;
  CUfunction function;
  OK(cuModuleLoadData(&module, image));
  OK(cuModuleGetFunction(&function, module, name));
  return function;
}

template <class A, class B>
static CUresult launch(CUfunction function, unsigned threads, CUstream stream, A first, B second) {
  void* arguments[] = {&first, &second};
  return cuLaunchKernel(function, 1, 1, 1, threads, 1, 1, 0, stream, arguments, nullptr);
}
