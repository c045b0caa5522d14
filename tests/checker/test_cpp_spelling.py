"""Edits in host C++, and widening to system scope in CUDA C++. nvcc compiles every result."""

import pytest

from gpusync.checker.fixes.edits import Action, Edit, Strength
from gpusync.checker.fixes.spelling.host import Host
from gpusync.checker.fixes.spelling.lookup import language_at, nearest, spell
from gpusync.checker.patches import apply_changes
from gpusync.ir.ops import Op
from gpusync.ir.source import Span
from gpusync.ir.types import Order, Scope
from gpusync.loading.compilers.nvcc import Build
from tests.support import NVCC

LOAD, STORE, UPDATE, CAS, FENCE = Op.ATOMIC_LOAD, Op.ATOMIC_STORE, Op.ATOMIC_UPDATE, Op.ATOMIC_CAS, Op.FENCE
RELAXED, ACQUIRE, RELEASE, SEQ_CST = Order.RELAXED, Order.ACQUIRE, Order.RELEASE, Order.SEQ_CST
HEADERS = "#include <atomic>\n#include <cstdint>\n#include <cuda/atomic>\n"

HOST = """\
struct Box { volatile int flag; int count; volatile int bits : 3; };
volatile unsigned done;
void f(int* p, volatile uint32_t* v, volatile float* real, void* raw, Box* box, int* volatile* head,
       std::atomic<int>& a, cuda::atomic<int>* c, int i) {
  BODY
}
"""
DEVICE = """\
using cuda::atomic, cuda::atomic_ref, cuda::memory_order_release;
using cuda::thread_scope_device, cuda::thread_scope_system;
__global__ void f(int* p, int i) {
  BODY
}
"""


def edited(folder, template, body, edit_at):
    """The body after an edit on its line with `//!`, or else on its first line. None if nothing changes."""
    text = template.replace("BODY", body)
    before, after = template.split("BODY")
    line = before.count("\n") + 1 + (body.partition("//!")[0].count("\n") if "//!" in body else 0)
    (folder / "k.cu").write_text(text)
    spelling = spell(nearest(edit_at(Span(str(folder / "k.cu"), line))))
    if spelling is None or not spelling.changes:
        return None
    changed = "".join(apply_changes(text.splitlines(keepends=True), spelling.changes))
    return changed.removeprefix(before).removesuffix(after)


# fmt: off
HOST_ORDERS = [
    (LOAD, ACQUIRE, "while (!__atomic_load_n(p, __ATOMIC_RELAXED)) {}",
     "while (!__atomic_load_n(p, __ATOMIC_ACQUIRE)) {}"),
    (STORE, RELEASE, "__atomic_store_n(p, __atomic_load_n(p + 1, __ATOMIC_RELAXED), __ATOMIC_RELAXED);",
     "__atomic_store_n(p, __atomic_load_n(p + 1, __ATOMIC_RELAXED), __ATOMIC_RELEASE);"),
    (UPDATE, RELEASE, "__atomic_add_fetch(p, 1,\n__ATOMIC_RELAXED);",
     "__atomic_add_fetch(p, 1,\n__ATOMIC_RELEASE);"),
    (CAS, ACQUIRE, "__atomic_compare_exchange_n(p, &i, 1, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED);",
     "__atomic_compare_exchange_n(p, &i, 1, 0, __ATOMIC_ACQUIRE, __ATOMIC_ACQUIRE);"),
    (CAS, RELEASE, "a.compare_exchange_weak(i, 1, std::memory_order_relaxed, std::memory_order_relaxed);",
     "a.compare_exchange_weak(i, 1, std::memory_order_release, std::memory_order_relaxed);"),
    (FENCE, ACQUIRE, "__atomic_thread_fence(__ATOMIC_RELAXED);", "__atomic_thread_fence(__ATOMIC_ACQUIRE);"),
    (LOAD, ACQUIRE, "while (a.load(std::memory_order::relaxed) < i);",
     "while (a.load(std::memory_order::acquire) < i);"),
    (LOAD, ACQUIRE, "i = std::atomic_load_explicit(&a, std::memory_order_relaxed);",
     "i = std::atomic_load_explicit(&a, std::memory_order_acquire);"),
    (STORE, RELEASE, "std::atomic_ref<int>(p[i]).store(1, std::memory_order_relaxed);",
     "std::atomic_ref<int>(p[i]).store(1, std::memory_order_release);"),
    (UPDATE, ACQUIRE, "c->exchange(1, cuda::memory_order_relaxed);",
     "c->exchange(1, cuda::memory_order_acquire);"),
    (LOAD, ACQUIRE, "while (!__atomic_load_n(elsewhere->p, __ATOMIC_RELAXED));",
     "while (!__atomic_load_n(elsewhere->p, __ATOMIC_ACQUIRE));"),
    (LOAD, ACQUIRE, "i = a.load(std::memory_order_relaxed) + c->load(cuda::memory_order_relaxed);", None),
    (LOAD, ACQUIRE, "i = a.load(std::memory_order_relaxed) + *v;", None),
    (LOAD, ACQUIRE, "i = a.load(ORDER);", None),

    (LOAD, ACQUIRE, "while (*(volatile int*)p == 0) {}",
     "while (__atomic_load_n((volatile int*)p, __ATOMIC_ACQUIRE) == 0) {}"),
    (LOAD, ACQUIRE, "while (!*v) {} // *v", "while (!__atomic_load_n(v, __ATOMIC_ACQUIRE)) {} // *v"),
    (LOAD, ACQUIRE, "p[0] = v[p[i]] & i;", "p[0] = __atomic_load_n(&v[p[i]], __ATOMIC_ACQUIRE) & i;"),
    (LOAD, ACQUIRE, "auto q = static_cast<volatile long*>(raw);\nlong x = *(q + 1); //!",
     "auto q = static_cast<volatile long*>(raw);\nlong x = __atomic_load_n((q + 1), __ATOMIC_ACQUIRE); //!"),
    (LOAD, ACQUIRE, "while (box->flag < box->count);",
     "while (__atomic_load_n(&box->flag, __ATOMIC_ACQUIRE) < box->count);"),
    (LOAD, ACQUIRE, "while (!done);", "while (!__atomic_load_n(&done, __ATOMIC_ACQUIRE));"),
    (LOAD, ACQUIRE, "p = *head;", "p = __atomic_load_n(head, __ATOMIC_ACQUIRE);"),
    (STORE, RELEASE, "if (i) *(volatile int*)p = i + 1;",
     "if (i) __atomic_store_n((volatile int*)p, i + 1, __ATOMIC_RELEASE);"),
    (STORE, RELEASE, "v[i] = *v;", "__atomic_store_n(&v[i], *v, __ATOMIC_RELEASE);"),
    (STORE, SEQ_CST, "*head = nullptr;", "__atomic_store_n(head, nullptr, __ATOMIC_SEQ_CST);"),
    (LOAD, ACQUIRE, "while (v[0] != v[1]);", None),
    (LOAD, ACQUIRE, "while (*v != from_a_header);", None),
    (LOAD, ACQUIRE, "while (*real == 0);", None),
    (LOAD, ACQUIRE, "while (*(volatile Word*)p == 0);", None),
    (LOAD, ACQUIRE, "while (!box->bits);", None),
    (LOAD, ACQUIRE, "while (!*p);", None),
    (LOAD, ACQUIRE, "{ float* v = 0;\ni = *v; } //!", None),
    (LOAD, ACQUIRE, "*v += 1;", None),
    (STORE, RELEASE, "*v += 1;", None),
    (STORE, RELEASE, "i = *v = 1;", None),
    (STORE, RELEASE, "v[0] = 1; v[1] = 1;", None),
]

WIDENED = [
    (FENCE, SEQ_CST, "__threadfence();", "__threadfence_system();"),
    (UPDATE, RELAXED, "atomicAdd(p, 1);", "atomicAdd_system(p, 1);"),
    (CAS, RELAXED, "atomicCAS(p, atomicExch(p + 1, 0), 1);", "atomicCAS_system(p, atomicExch(p + 1, 0), 1);"),
    (CAS, RELAXED, "atomicCAS((unsigned short*)p, 0, 1);", None),
    (LOAD, ACQUIRE, 'asm volatile("ld.acquire.gpu.b32 %0, [%1];" : "=r"(i) : "l"(p));',
     'asm volatile("ld.acquire.sys.b32 %0, [%1];" : "=r"(i) : "l"(p));'),
    (STORE, RELEASE, 'asm volatile(\n"st.release.gpu.b32 [%1], %0;"\n:: "r"(i), "l"(p));',
     'asm volatile(\n"st.release.sys.b32 [%1], %0;"\n:: "r"(i), "l"(p));'),
    (FENCE, Order.ACQ_REL, 'asm("fence.acq_rel.gpu;\\n\\tst.relaxed.gpu.b32 [%0], 1;"\n:: "l"(p)); //!',
     'asm("fence.acq_rel.sys;\\n\\tst.relaxed.gpu.b32 [%0], 1;"\n:: "l"(p)); //!'),
    (STORE, RELAXED, 'asm("st.b32 [%0+4], 1;\\n\\tst.relaxed.gpu.b32 [%0], 1;" :: "l"(p));',
     'asm("st.b32 [%0+4], 1;\\n\\tst.relaxed.sys.b32 [%0], 1;" :: "l"(p));'),
    (STORE, RELAXED, 'asm("st.relaxed" ".gpu.b32 [%0], 1;" :: "l"(p));', None),
    (STORE, RELAXED, 'asm("st.relaxed." SCOPE ".b32 [%0], 1;" :: "l"(p));', None),
    (STORE, RELAXED, 'asm("st.relaxed.gpu.b32 [%0], 1;"\n"st.relaxed.gpu.b32 [%0], 2;" :: "l"(p));', None),
    (LOAD, ACQUIRE, "__shared__ cuda::barrier<thread_scope_device> b;\nb.arrive_and_wait(); //!", None),
    (FENCE, RELEASE, "cuda::atomic_thread_fence(memory_order_release,\nthread_scope_device);",
     "cuda::atomic_thread_fence(memory_order_release,\nthread_scope_system);"),
    (LOAD, SEQ_CST, "i = atomic_ref<int, thread_scope_device>(*p).load();",
     "i = atomic_ref<int, thread_scope_system>(*p).load();"),
    (UPDATE, RELAXED, "__nv_atomic_fetch_add(p, 1, __NV_ATOMIC_RELAXED, __NV_THREAD_SCOPE_DEVICE);",
     "__nv_atomic_fetch_add(p, 1, __NV_ATOMIC_RELAXED, __NV_THREAD_SCOPE_SYSTEM);"),
]

DECLARED = [
    "atomic_ref<int, thread_scope_?> a(*p);\natomic_ref<int, thread_scope_device> b(*p);\n"
    "a.store(b.load()); //!",
    "atomic_ref<int, thread_scope_?> a(*p);\n{ atomic_ref<int, thread_scope_device> a(p[1]); }\na = 1; //!",
    "{ atomic_ref<int, thread_scope_device> a(*p); auto b = &a; }\n"
    "atomic_ref<int, thread_scope_?> a(*p);\na.store(1); //!",
    "auto a = atomic_ref<int, thread_scope_?>(*p);\na.store(1); //!",
    "using Flag = atomic<int, thread_scope_?>;\nFlag* flags = (Flag*)p;\nflags[i].store(1); //!",
    "struct S { atomic<int, thread_scope_?> ready; } *s = (S*)p;\ns->ready.store(1); //!",
    "atomic<int, thread_scope_?>* a = (cuda::atomic<int, cuda::thread_scope_?>*)p;\na->store(1); //!",
]
# fmt: on


@pytest.mark.parametrize(("op", "order", "body", "expected"), HOST_ORDERS)
def test_a_stronger_order_on_the_host(tmp_path, op, order, body, expected):
    new, old = Strength(order, Scope.SYSTEM), Strength(RELAXED, Scope.SYSTEM)
    assert edited(tmp_path, HOST, body, lambda at: Edit(Action.SET, at, op, new, old)) == expected


@pytest.mark.parametrize(
    ("op", "order", "body", "expected"),
    [
        (Op.LOAD, ACQUIRE, "while (!p[i]);", "while (!__atomic_load_n(&p[i], __ATOMIC_ACQUIRE));"),
        (Op.STORE, RELEASE, "*p = 1;", "__atomic_store_n(p, 1, __ATOMIC_RELEASE);"),
        (Op.LOAD, ACQUIRE, "while (*p < box->count);", None),
    ],
)
def test_a_plain_access_on_the_host_becomes_atomic(tmp_path, op, order, body, expected):
    new = Strength(order, Scope.SYSTEM)
    assert edited(tmp_path, HOST, body, lambda at: Edit(Action.ATOMIC, at, op, new)) == expected


@pytest.mark.parametrize("body", ["i = *p;", "auto g = [=] __device__ () { *p = 1; };"])
@pytest.mark.parametrize("order", [ACQUIRE, RELEASE, SEQ_CST])
def test_a_new_fence_on_the_host(tmp_path, order, body):
    def edit(at):
        return Edit(Action.BEFORE, at._replace(end_line=at.line), FENCE, Strength(order, Scope.SYSTEM))

    assert edited(tmp_path, HOST, body, edit) == f"__atomic_thread_fence(__ATOMIC_{order.name});\n  {body}"


@pytest.mark.parametrize("op", [Op.BARRIER, Op.SYNC_LANE, Op.GRID_WAIT])
def test_the_host_has_no_barrier(tmp_path, op):
    assert edited(tmp_path, HOST, "i = *p;", lambda at: Edit(Action.BEFORE, at, op)) is None


def widen(op, order):
    return lambda at: Edit(Action.SET, at, op, Strength(order, Scope.SYSTEM), Strength(order, Scope.DEVICE))


@pytest.mark.parametrize(("op", "order", "body", "expected"), WIDENED)
def test_widening_to_system_scope(tmp_path, op, order, body, expected):
    assert edited(tmp_path, DEVICE, body, widen(op, order)) == expected


@pytest.mark.parametrize("body", DECLARED)
def test_widening_where_the_type_is_written(tmp_path, body):
    result = edited(tmp_path, DEVICE, body.replace("?", "device"), widen(STORE, SEQ_CST))
    assert result == body.replace("?", "system")


@pytest.mark.parametrize(
    ("body", "expected"), [("p[i] = 1;", "atomicExch(&p[i], 1);"), ("((bool*)p)[i] = 1;", None)]
)
def test_only_a_type_that_atomic_exch_takes_is_exchanged(tmp_path, body, expected):
    new = Strength(RELAXED, Scope.DEVICE)
    assert edited(tmp_path, DEVICE, body, lambda at: Edit(Action.ATOMIC, at, Op.STORE, new)) == expected


def test_nvcc_compiles_every_result(tmp_path):
    if not NVCC:
        pytest.skip("needs nvcc")
    host = [expected for *_, expected in HOST_ORDERS if expected] + [
        "__atomic_thread_fence(__ATOMIC_ACQUIRE);"
    ]
    device = [expected for *_, expected in WIDENED if expected] + ["cudaGridDependencySynchronize();"]
    device += [body.replace("?", "system") for body in DECLARED]
    text = HEADERS + "struct { int* p; }* elsewhere;\n"
    for template, bodies in (HOST, host), (DEVICE, device):
        text += template.replace("BODY", "".join(f"{{\n{body}\n}}\n" for body in bodies))
    (tmp_path / "all.cu").write_text(text)
    arguments = ["-std=c++20", "-c", str(tmp_path / "all.cu"), "-o", str(tmp_path / "all.o")]
    Build().run(arguments, tmp_path, "all.cu")
    assert (tmp_path / "all.o").stat().st_size


@pytest.mark.parametrize(
    ("text", "on_host"),
    [
        ("int main() {\nHERE;\n}", True),
        ("void CUDART_CB callback(void*) {\nHERE;\n}", True),
        ("struct S { __device__ void f() {}\nstatic void g() {\nHERE;\n} };", True),
        ("void f() { std::thread t([&] {\nHERE;\n}); }", True),
        ("#define API static inline\nAPI void f() {\nHERE;\n}", True),
        ("TEST(Suite, Name) {\nk<<<1, 1>>>();\nHERE;\n}", True),
        ("void f() { launch([=] __device__ (int i) {\nHERE;\n}); }", False),
        ("void f() { k<<<1, 1>>>([=] ON_GPU (int i) {\nHERE;\n}); }", False),
        ("void f() { launch(n, DEVICE_LAMBDA(int i) {\nHERE;\n}); }", False),
        ("void f() { auto g = DEVICE_LAMBDA(int i) {\nHERE;\n}; }", False),
        ("__device__ void f() { auto g = [&] {\nHERE;\n}; }", False),
        ('extern "C" __global__\nvoid __launch_bounds__(32) k() {\nHERE;\n}', False),
        ("template <class T>\nstatic __host__ __device__ T f() {\nHERE;\n}", False),
        ("#define D __device__\n#define DI D inline\nDI void f() {\nHERE;\n}", False),
        ("#define KERNEL(name) __global__ void name()\nKERNEL(k) {\nHERE;\n}", False),
        ("struct S { __device__ friend bool operator==(S a, S b) {\nHERE;\n} };", False),
        ("FROM_A_HEADER void f() {\nHERE;\n}", False),
        ("[[nodiscard]] __attribute__((cold)) FROM_A_HEADER int f() {\nHERE;\n}", False),
        ("from_a_header void f() {\nHERE;\n}", False),
        ("HD Thing::Thing() {\nHERE;\n}", False),
        ("#ifdef __CUDACC__\n__device__\n#endif\nvoid f() {\nHERE;\n}", False),
    ],
)
def test_host_code_is_told_from_device_code(tmp_path, text, on_host):
    (tmp_path / "k.cu").write_text(text)
    at = Span(str(tmp_path / "k.cu"), text.partition("HERE")[0].count("\n") + 1)
    assert isinstance(language_at(at), Host) == on_host
