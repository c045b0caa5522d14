// Calls of the driver, which print nothing that depends on the kind of GPU.

static void show_words(const char* label, CUdeviceptr address, int count = 4) {
  unsigned words[16];
  OK(cuMemcpyDtoH(words, address, 4 * count));
  printf("%s:", label);
  for (int i = 0; i < count; i++) printf(" %x", words[i]);
  printf("\n");
}

static void contexts() {
  CUcontext primary, made, current;
  CUdevice device;
  CUdeviceptr x;
  unsigned flags;
  int number, active;
  SHOW(cuDeviceGetCount(&number));
  SHOW(cuInit(1));
  SHOW(cuInit(0));
  SHOW(cuDeviceGet(&device, 99));
  OK(cuDeviceGet(&device, 0));
  SHOW(cuMemAlloc(&x, 4));
  SHOW(cuCtxSynchronize());
  SHOW(cuCtxPopCurrent(&current));
  SHOW(cuCtxGetDevice(&number));

  OK(cuCtxCreate(&made, nullptr, CU_CTX_SCHED_BLOCKING_SYNC, device));
  OK(cuCtxGetFlags(&flags));
  void* from_runtime;
  OK(cudaMalloc(&from_runtime, 16));
  OK(cuPointerGetAttribute(&current, CU_POINTER_ATTRIBUTE_CONTEXT, (CUdeviceptr)from_runtime));
  printf("scheduling %u, the runtime works in the made context %d\n", flags & 7, current == made);
  OK(cuDevicePrimaryCtxGetState(device, &flags, &active));
  printf("primary active %d\n", active);

  OK(cuDevicePrimaryCtxRetain(&primary, device));
  OK(cuCtxPushCurrent(primary));
  OK(cuMemAlloc(&x, 16));
  OK(cuMemsetD32(x, 7, 4));
  OK(cuCtxSynchronize());
  OK(cuCtxPopCurrent(&current));
  printf("popped the primary %d\n", current == primary);
  SHOW(cuCtxDestroy(made));
  OK(cuCtxGetCurrent(&current));
  printf("no context %d\n", !current);
  OK(cudaFree(nullptr));
  OK(cuCtxGetCurrent(&current));
  printf("the runtime took the primary %d\n", current == primary);
  show_words("the primary's memory is kept", x);
  SHOW(cuMemGetAddressRange(nullptr, nullptr, (CUdeviceptr)from_runtime) != CUDA_SUCCESS);
  SHOW(cudaGetLastError());
}

static void questions() {
  int number, twin;
  char name[64], bus[16];
  size_t total;
  const char* text;
  cudaDeviceProp properties;
  OK(cudaGetDeviceProperties(&properties, 0));
  OK(cuDeviceGetName(name, sizeof name, 0));
  OK(cuDeviceTotalMem(&total, 0));
  printf("same name %d, same memory %d\n", !strcmp(name, properties.name), total == properties.totalGlobalMem);
  OK(cuDeviceGetAttribute(&number, CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z, 0));
  OK(cuDeviceGetAttribute(&twin, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0));
  printf("depth %d, same capability %d\n", number, twin == properties.major);
  SHOW(cuDeviceGetAttribute(&number, (CUdevice_attribute)9999, 0));
  OK(cudaDeviceGetPCIBusId(bus, sizeof bus, 0));
  OK(cuDeviceGetByPCIBusId(&number, bus));
  printf("bus of %zu letters, device %d\n", strlen(bus), number);
  const int codes[] = {0, 1, 2, 3, 101, 201, 400, 500, 600, 801};
  for (int code : codes) {
    OK(cuGetErrorName((CUresult)code, &text));
    printf("%s: ", text);
    OK(cuGetErrorString((CUresult)code, &text));
    printf("%s\n", text);
  }
  SHOW(cuGetErrorName((CUresult)12345, &text));

  void* found;
  CUdriverProcAddressQueryResult status;
  SHOW(cuGetProcAddress("cuNoSuchCall", &found, 12000, 0, &status));
  printf("status %d, null %d\n", status, !found);
  SHOW(cuGetProcAddress("cuMemAllocAsync", &found, 11000, 0, &status));
  printf("status %d, null %d\n", status, !found);
  // Each version has its own arguments.
  CUcontext made;
  OK(cuGetProcAddress("cuCtxCreate", &found, 11000, 0, &status));
  SHOW(((CUresult(*)(CUcontext*, unsigned, CUdevice))found)(&made, 0, 99));
  OK(cuGetProcAddress("cuCtxCreate", &found, 12050, 0, &status));
  SHOW(((CUresult(*)(CUcontext*, void*, unsigned, CUdevice))found)(&made, nullptr, 0, 99));
}

static void memory() {
  CUdeviceptr x, y, start;
  size_t pitch, size;
  unsigned words[16], *pinned, type;
  for (int i = 0; i < 16; i++) words[i] = i;
  SHOW(cuMemAlloc(&x, 0));
  SHOW(cuMemAlloc(&x, 1ull << 50));
  OK(cuMemAlloc(&x, 64));
  OK(cuMemAllocPitch(&y, &pitch, 16, 4, 4));
  OK(cuMemAllocHost((void**)&pinned, 64));
  OK(cuMemGetAddressRange(&start, &size, x + 5));
  printf("range %d %zu\n", start == x, size);
  OK(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, x));
  printf("device memory %u\n", type);
  OK(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (CUdeviceptr)pinned));
  printf("pinned memory %u\n", type);
  SHOW(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (CUdeviceptr)words));

  OK(cuMemsetD8(x, 0xAB, 64));
  OK(cuMemsetD16Async(x + 2, 0x1234, 2, nullptr));
  OK(cuMemsetD32(x + 8, 0xDEADBEEF, 1));
  show_words("sets", x);
  SHOW(cuMemsetD32(x + 2, 0, 1));
  OK(cuMemcpyHtoD(x, words, 64));
  OK(cuMemsetD2D16(x + 4, 16, 0xEE, 2, 2));
  OK(cuMemcpyDtoD(x + 8, x + 60, 4));
  show_words("rows set", x, 8);

  CUDA_MEMCPY2D flat = {};
  flat.srcMemoryType = CU_MEMORYTYPE_HOST, flat.srcHost = words, flat.srcPitch = 16;
  flat.dstMemoryType = CU_MEMORYTYPE_DEVICE, flat.dstDevice = y, flat.dstPitch = pitch;
  flat.WidthInBytes = 16, flat.Height = 4;
  OK(cuMemcpy2D(&flat));
  flat.srcPitch = 8;
  SHOW(cuMemcpy2D(&flat));
  CUDA_MEMCPY3D box = {};
  box.srcMemoryType = CU_MEMORYTYPE_DEVICE, box.srcDevice = y, box.srcPitch = pitch, box.srcHeight = 2;
  box.srcXInBytes = 4, box.srcY = 1;
  box.dstMemoryType = CU_MEMORYTYPE_UNIFIED, box.dstDevice = x, box.dstPitch = 8, box.dstHeight = 1;
  box.WidthInBytes = 8, box.Height = 1, box.Depth = 2;
  OK(cuMemcpy3D(&box));
  OK(cuMemcpy((CUdeviceptr)pinned, x, 16));
  printf("box %u %u %u %u\n", pinned[0], pinned[1], pinned[2], pinned[3]);

  CUmemoryPool pool;
  cuuint64_t threshold = 1 << 20, used;
  OK(cuDeviceGetDefaultMemPool(&pool, 0));
  OK(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold));
  OK(cuMemAllocAsync(&start, 4096, nullptr));
  OK(cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &used));
  OK(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &size));
  printf("the pool uses %d and keeps %zu\n", (int)used, size);
  OK(cuMemFreeAsync(start, nullptr));
  OK(cuMemFree(x));
  OK(cuMemFree(y));
  OK(cuMemFreeHost(pinned));
}

static size_t a_word_each(int threads) { return 4 * threads; }
static void note(void* flag) { *(int*)flag = 1; }

static void launches() {
  CUmodule module;
  CUfunction add, other;
  CUdeviceptr x, bonus, threads;
  size_t size, offset;
  int number, blocks;
  SHOW(cuModuleLoad(&module, "no such file.ptx"));
  OK(cuModuleLoadData(&module, PTX));
  SHOW(cuModuleGetFunction(&add, module, "absent"));
  SHOW(cuModuleGetGlobal(&bonus, &size, module, "absent"));
  OK(cuModuleGetFunction(&add, module, "add"));
  OK(cuModuleGetGlobal(&bonus, &size, module, "bonus"));
  OK(cuModuleGetGlobal(&threads, nullptr, module, "threads"));
  OK(cuFuncGetAttribute(&number, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, add));
  printf("bonus of %zu bytes, at most %d threads\n", size, number);
  OK(cuFuncGetParamInfo(add, 1, &offset, &size));
  printf("n at %zu, of %zu bytes\n", offset, size);
  SHOW(cuFuncGetParamInfo(add, 2, &offset, &size));
  OK(cuOccupancyMaxPotentialBlockSize(&blocks, &number, add, a_word_each, 0, 0));
  printf("best block %d\n", number);

  OK(cuMemAlloc(&x, 16));
  OK(cuMemsetD32(x, 0, 4));
  SHOW(launch(add, 4, nullptr, x, 1));
  SHOW(launch(add, 0, nullptr, x, 1));
  SHOW(launch(add, 512, nullptr, x, 1));
  show_words("kernelParams", x);
  OK(cuMemsetD32(bonus, 0, 1));
  struct { CUdeviceptr x; int n; } packed = {x, 0x100};
  size = 12;
  void* extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &packed, CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};
  void* arguments[] = {&packed.x, &packed.n};
  SHOW(cuLaunchKernel(add, 1, 1, 1, 3, 1, 1, 0, nullptr, nullptr, extra));
  SHOW(cuLaunchKernel(add, 1, 1, 1, 3, 1, 1, 0, nullptr, arguments, extra));
  SHOW(cuLaunchKernel(add, 1, 1, 1, 3, 1, 1, 0, nullptr, nullptr, nullptr));
  SHOW(cuLaunchCooperativeKernel(add, 1, 1, 1, 2, 1, 1, 0, nullptr, arguments));
  SHOW(cuLaunchCooperativeKernel(add, 1 << 20, 1, 1, 2, 1, 1, 0, nullptr, arguments));

  CUstream stream;
  CUevent event;
  int called = 0;
  OK(cuStreamCreate(&stream, CU_STREAM_DEFAULT));
  OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  CUlaunchConfig configuration = {1, 1, 1, 1, 1, 1, 0, stream};
  SHOW(cuLaunchKernelEx(&configuration, add, arguments, nullptr));
  configuration.sharedMemBytes = 50 << 10;
  SHOW(cuLaunchKernelEx(&configuration, add, arguments, nullptr));
  OK(cuFuncSetAttribute(add, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 50 << 10));
  SHOW(cuLaunchKernelEx(&configuration, add, arguments, nullptr));
  OK(cuLaunchHostFunc(stream, note, &called));
  OK(cuEventRecord(event, stream));
  OK(cuEventSynchronize(event));
  printf("called %d, managed count %u\n", called, *(unsigned*)threads);
  show_words("the other launches", x);
  SHOW(cudaGetLastError());

  CUlibrary library;
  CUkernel kernel_;
  unsigned count;
  const char* name;
  OK(cuLibraryLoadData(&library, PTX, nullptr, nullptr, 0, nullptr, nullptr, 0));
  OK(cuLibraryGetKernelCount(&count, library));
  OK(cuLibraryGetKernel(&kernel_, library, "add"));
  OK(cuKernelGetName(&name, kernel_));
  OK(cuKernelGetFunction(&other, kernel_));
  printf("%u kernels, one named %s\n", count, name);
  OK(cuMemsetD32(x, 0, 4));
  OK(launch(other, 4, stream, x, 1));
  OK(cudaLaunchKernel(kernel_, dim3(1), dim3(1), arguments, 0, stream));
  show_words("a library has its own bonus", x);
  OK(cuLibraryUnload(library));
  OK(cuModuleUnload(module));

  char caller[] = HEAD ".extern .func (.param .b32 r) answer();\n"
      ".visible .entry ask(.param .u64 x, .param .u32 n) { .reg .b32 %r; .reg .b64 %d; .param .b32 r;\n"
      "call (r), answer, (); ld.param.b32 %r, [r]; ld.param.u64 %d, [x]; st.u32 [%d], %r; ret; }";
  char callee[] = HEAD ".visible .func (.param .b32 r) answer() { st.param.b32 [r], 0x42; ret; }";
  CUlinkState link;
  void* image;
  OK(cuLinkCreate(0, nullptr, nullptr, &link));
  OK(cuLinkAddData(link, CU_JIT_INPUT_PTX, caller, sizeof caller, "caller", 0, nullptr, nullptr));
  OK(cuLinkAddData(link, CU_JIT_INPUT_PTX, callee, sizeof callee, "callee", 0, nullptr, nullptr));
  OK(cuLinkComplete(link, &image, &size));
  OK(launch(kernel("ask", image), 1, nullptr, x, 0));
  OK(cuLinkDestroy(link));
  show_words("linked", x, 1);
}
