// Calls of cuBLAS. Products of small integers are exact in every type, and are compared with plain loops.
// The calls are declared here, since cuBLAS's headers come only with the library's 400 MB.

typedef void* H;
typedef const void* In;
typedef long long Stride;
extern "C" {
int cublasCreate_v2(H*), cublasDestroy_v2(H), cublasSetStream_v2(H, cudaStream_t), cublasGetStream_v2(H, cudaStream_t*);
int cublasSetPointerMode_v2(H, int), cublasSetMathMode(H, int), cublasGetMathMode(H, int*);
int cublasSetWorkspace_v2(H, void*, size_t);
const char *cublasGetStatusName(int), *cublasGetStatusString(int);
int cublasSetVector(int, int, In, int, void*, int), cublasGetMatrix(int, int, int, In, int, void*, int);
typedef int Gemm(H, int, int, int, int, int, In, In, int, In, int, In, void*, int);
Gemm cublasSgemm_v2, cublasDgemm_v2, cublasHgemm, cublasCgemm_v2;
int cublasSgemmBatched(H, int, int, int, int, int, In, In, int, In, int, In, void*, int, int);
int cublasSgemmStridedBatched(H, int, int, int, int, int, In, In, int, Stride, In, int, Stride, In, void*, int, Stride, int);
int cublasGemmEx(H, int, int, int, int, int, In, In, int, int, In, int, int, In, void*, int, int, int, int);
int cublasGemmStridedBatchedEx(H, int, int, int, int, int, In, In, int, int, Stride, In, int, int, Stride, In, void*, int,
                               int, Stride, int, int, int);
int cublasSgemv_v2(H, int, int, int, In, In, int, In, int, In, void*, int);
int cublasSasum_v2(H, int, In, int, void*);
int cublasLtMatmulDescCreate(H*, int, int), cublasLtMatmulDescSetAttribute(H, int, In, size_t);
int cublasLtMatrixLayoutCreate(H*, int, size_t, size_t, Stride), cublasLtMatrixLayoutSetAttribute(H, int, In, size_t);
int cublasLtCreate(H*), cublasLtMatmulPreferenceCreate(H*);
int cublasLtMatmulAlgoGetHeuristic(H, H, H, H, H, H, H, int, void*, int*);
int cublasLtMatmul(H, H, In, In, H, In, H, In, In, H, void*, H, In, void*, size_t, cudaStream_t);
}
enum { PLAIN, TRANSPOSED, ADJOINT, SUMS_16F = 64, SUMS_32F = 68, SUMS_64F = 70, SUMS_32I = 72, ANY = -1 };
enum { M = 8, N = 4, K = 12, LD = 16, SIZE = LD * LD, BATCH = 3 };

static int size_of(int type) {
  return type == CUDA_R_64F ? 8 : type == CUDA_R_8I ? 1 : type == CUDA_R_16F || type == CUDA_R_16BF ? 2 : 4;
}

// For an integer that the type can hold, or one that bfloat16 has to round to even.
static void encode(void* out, int type, int value) {
  float single = value;
  double wide = value;
  unsigned bits;
  memcpy(&bits, &single, 4);
  if (type == CUDA_R_16BF) bits = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  if (type == CUDA_R_16F && value) bits = (bits >> 31 << 15) | (((bits & 0x7FFFFFFF) >> 13) - (112 << 10));
  if (type == CUDA_R_32I || type == CUDA_R_8I) bits = value;
  memcpy(out, type == CUDA_R_64F ? (void*)&wide : &bits, size_of(type));
}

struct Scale {
  double bytes;
  Scale(int type, int value) { encode(&bytes, type, value); }
};

// A batch of matrices on the device, and what they should hold.
struct Matrices {
  int type, values[BATCH * SIZE];
  char* device;
  Matrices(int type, unsigned seed) : type(type) {
    char bytes[8 * BATCH * SIZE];
    for (int i = 0; i < BATCH * SIZE; i++) {
      seed = seed * 1103515245 + 12345;
      encode(bytes + i * size_of(type), type, values[i] = (seed >> 16) % 7 - 3);
    }
    OK(cudaMalloc((void**)&device, BATCH * SIZE * size_of(type)));
    OK(cublasSetVector(BATCH * SIZE, size_of(type), bytes, 1, device, 1));
  }
  int& at(int row, int column, int operation = PLAIN, int index = 0) {
    return values[index * SIZE + (operation ? row * LD + column : column * LD + row)];
  }
  void multiply(int alpha, Matrices& a, int of_a, Matrices& b, int of_b, int beta, int batch = 1) {
    for (int z = 0; z < batch; z++)
      for (int i = 0; i < M; i++)
        for (int j = 0; j < N; j++) {
          int sum = 0;
          for (int k = 0; k < K; k++) sum += a.at(i, k, of_a, z) * b.at(k, j, of_b, z);
          at(i, j, PLAIN, z) = alpha * sum + beta * at(i, j, PLAIN, z);
        }
  }
  // The elements between the columns must be as they were.
  void compare(const char* label) {
    char got[8 * BATCH * SIZE], wanted[8];
    int wrong = 0, size = size_of(type);
    OK(cublasGetMatrix(LD, BATCH * LD, size, device, LD, got, LD));
    for (int i = 0; i < BATCH * SIZE; i++) {
      encode(wanted, type, values[i]);
      if (!values[i] && type != CUDA_R_32I) got[i * size + size - 1] &= 0x7F;  // A zero may have either sign.
      wrong += memcmp(got + i * size, wanted, size) != 0;
    }
    printf("%s: %d wrong\n", label, wrong);
  }
};

static const float ONE = 1, TWO = 2, ZERO = 0;

static void typed_products(H handle) {
  struct { const char* name; Gemm* call; int type; } plain[] = {
      {"Sgemm", cublasSgemm_v2, CUDA_R_32F}, {"Dgemm", cublasDgemm_v2, CUDA_R_64F}, {"Hgemm", cublasHgemm, CUDA_R_16F}};
  for (auto each : plain) {
    Matrices a(each.type, 1), b(each.type, 2), c(each.type, 3);
    Scale alpha(each.type, 2), beta(each.type, -1);
    for (int form = 0; form < 4; form++) {
      OK(each.call(handle, form & 1, form & 2, M, N, K, &alpha, a.device, LD, b.device, LD, &beta, c.device, LD));
      c.multiply(2, a, form & 1, b, form & 2, -1);
    }
    c.compare(each.name);
  }
  struct { const char* name; int factors, result, sums, scale; } mixed[] = {
      {"half", CUDA_R_16F, CUDA_R_16F, SUMS_16F, CUDA_R_16F},
      {"half to float", CUDA_R_16F, CUDA_R_32F, SUMS_32F, CUDA_R_32F},
      {"bfloat16", CUDA_R_16BF, CUDA_R_16BF, SUMS_32F, CUDA_R_32F},
      {"bytes", CUDA_R_8I, CUDA_R_32I, SUMS_32I, CUDA_R_32I}};
  for (auto each : mixed) {
    Matrices a(each.factors, 4), b(each.factors, 5), c(each.result, 6);
    int times = each.result == CUDA_R_16BF ? 37 : 1;
    Scale alpha(each.scale, times), beta(each.scale, 0);
    OK(cublasGemmStridedBatchedEx(handle, TRANSPOSED, PLAIN, M, N, K, &alpha, a.device, a.type, LD, SIZE, b.device, b.type,
                                  LD, SIZE, &beta, c.device, c.type, LD, SIZE, BATCH, each.sums, ANY));
    c.multiply(times, a, TRANSPOSED, b, PLAIN, 0, BATCH);
    c.compare(each.name);
  }
  float numbers[6] = {1, 2, 3, 4}, unit[2] = {1, 0}, none[2] = {}, *z;
  OK(cudaMalloc((void**)&z, sizeof numbers));
  OK(cudaMemcpy(z, numbers, sizeof numbers, cudaMemcpyHostToDevice));
  OK(cublasCgemm_v2(handle, ADJOINT, PLAIN, 1, 1, 1, unit, z, 1, z + 2, 1, none, z + 4, 1));
  OK(cudaMemcpy(numbers, z, sizeof numbers, cudaMemcpyDeviceToHost));
  printf("Cgemm: %g %g\n", numbers[4], numbers[5]);
}

static void other_products(H handle) {
  Matrices a(CUDA_R_32F, 7), b(CUDA_R_32F, 8), c(CUDA_R_32F, 9);
  void *pointers[3 * BATCH], **table;
  for (int i = 0; i < 3 * BATCH; i++) pointers[i] = (i < BATCH ? a : i < 2 * BATCH ? b : c).device + i % BATCH * SIZE * 4;
  OK(cudaMalloc((void**)&table, sizeof pointers));
  OK(cudaMemcpy(table, pointers, sizeof pointers, cudaMemcpyHostToDevice));
  OK(cublasSgemmBatched(handle, PLAIN, TRANSPOSED, M, N, K, &ONE, table, LD, table + BATCH, LD, &TWO, table + 2 * BATCH, LD, BATCH));
  c.multiply(1, a, PLAIN, b, TRANSPOSED, 2, BATCH);
  c.compare("SgemmBatched");

  OK(cublasSetPointerMode_v2(handle, 1));
  OK(cublasSgemmStridedBatched(handle, PLAIN, PLAIN, M, N, K, a.device, a.device, LD, SIZE, b.device, LD, SIZE, b.device,
                               c.device, LD, SIZE, 2));
  OK(cublasSetPointerMode_v2(handle, 0));
  c.multiply(a.values[0], a, PLAIN, b, PLAIN, b.values[0], 2);
  c.compare("scales on the device");

  OK(cublasSgemm_v2(handle, PLAIN, PLAIN, M, N, 0, &ONE, a.device, LD, b.device, LD, &TWO, c.device, LD));
  c.multiply(0, a, PLAIN, b, PLAIN, 2);
  c.compare("k of 0");

  OK(cublasSgemv_v2(handle, TRANSPOSED, K, M, &ONE, a.device, LD, b.device, -2, &TWO, c.device, 3));
  for (int i = 0; i < M; i++) {
    c.values[3 * i] *= 2;
    for (int k = 0; k < K; k++) c.values[3 * i] += a.at(k, i) * b.values[2 * (K - 1 - k)];
  }
  c.compare("Sgemv");

  H lt, operation, of_a, of_b, of_c, preference;
  int transposed = TRANSPOSED, relu_bias = 6, count;
  Stride chosen[12];
  Matrices d(CUDA_R_32F, 10);
  OK(cublasLtCreate(&lt));
  OK(cublasLtMatmulDescCreate(&operation, SUMS_32F, CUDA_R_32F));
  OK(cublasLtMatmulDescSetAttribute(operation, 3, &transposed, 4));
  OK(cublasLtMatmulDescSetAttribute(operation, 7, &relu_bias, 4));
  OK(cublasLtMatmulDescSetAttribute(operation, 8, &b.device, 8));
  SHOW(cublasLtMatmulDescSetAttribute(operation, 3, &b.device, 8));
  OK(cublasLtMatrixLayoutCreate(&of_a, CUDA_R_32F, K, M, LD));
  OK(cublasLtMatrixLayoutCreate(&of_b, CUDA_R_32F, K, N, LD));
  OK(cublasLtMatrixLayoutCreate(&of_c, CUDA_R_32F, M, N, LD));
  OK(cublasLtMatmulPreferenceCreate(&preference));
  OK(cublasLtMatmulAlgoGetHeuristic(lt, operation, of_a, of_b, of_c, of_c, preference, 1, chosen, &count));
  OK(cublasLtMatmul(lt, operation, &ONE, a.device, of_a, b.device, of_b, &ONE, c.device, of_c, d.device, of_c, chosen, nullptr, 0, nullptr));
  c.multiply(1, a, TRANSPOSED, b, PLAIN, 1);
  for (int i = 0; i < M; i++)
    for (int j = 0; j < N; j++) d.at(i, j) = fmax(0, c.at(i, j) + b.values[i]);
  d.compare("LtMatmul with a bias and ReLU");

  int by_rows = 1;
  OK(cublasLtMatmulDescCreate(&operation, SUMS_32F, CUDA_R_32F));
  OK(cublasLtMatrixLayoutCreate(&of_a, CUDA_R_32F, M, K, LD));
  OK(cublasLtMatrixLayoutSetAttribute(of_a, 1, &by_rows, 4));
  OK(cublasLtMatmul(lt, operation, &TWO, a.device, of_a, b.device, of_b, &ZERO, d.device, of_c, d.device, of_c, nullptr, nullptr, 0, nullptr));
  d.multiply(2, a, TRANSPOSED, b, PLAIN, 0);
  d.compare("LtMatmul by rows");
}

static void products() {
  H handle;
  int mode;
  OK(cublasCreate_v2(&handle));
  typed_products(handle);
  other_products(handle);

  char* x = Matrices(CUDA_R_32F, 0).device;
  SHOW(cublasSgemm_v2(nullptr, PLAIN, PLAIN, M, N, K, &ONE, x, LD, x, LD, &ONE, x, LD));
  SHOW(cublasSgemm_v2(handle, 7, PLAIN, M, N, K, &ONE, x, LD, x, LD, &ONE, x, LD));
  SHOW(cublasSgemm_v2(handle, PLAIN, PLAIN, -1, N, K, &ONE, x, LD, x, LD, &ONE, x, LD));
  SHOW(cublasSgemm_v2(handle, TRANSPOSED, PLAIN, M, N, K, &ONE, x, M, x, LD, &ONE, x, LD));
  SHOW(cublasSgemm_v2(handle, PLAIN, PLAIN, M, N, K, &ONE, x, LD, x, LD, &ONE, x, M - 1));
  SHOW(cublasSgemm_v2(handle, PLAIN, PLAIN, 0, N, K, &ONE, x, LD, x, LD, &ONE, x, LD));
  SHOW(cublasSgemv_v2(handle, PLAIN, M, N, &ONE, x, LD, x, 0, &ONE, x, 1));
  SHOW(cublasGemmEx(handle, PLAIN, PLAIN, M, N, K, &ONE, x, CUDA_R_16F, LD, x, CUDA_R_32F, LD, &ONE, x, CUDA_R_32F, LD, SUMS_32F, ANY));
  SHOW(cublasSetPointerMode_v2(handle, 9));
  SHOW(cublasSetWorkspace_v2(handle, x + 4, 1024));
  OK(cublasSetMathMode(handle, 3));
  OK(cublasGetMathMode(handle, &mode));
  printf("math mode %d\n", mode);
  const int statuses[] = {0, 1, 7, 13, 15};
  for (int status : statuses) printf("%s: %s\n", cublasGetStatusName(status), cublasGetStatusString(status));
  SHOW(cudaGetLastError());
  SHOW(cublasDestroy_v2(handle));
}
