"""Define the glue's C symbols, as LLVM text that hands each call to the kernel-language code.

The text holds only what that language cannot express: variables, return addresses, atomics of any width, and
cleanups.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from gpusync.ir.layout import Struct
from gpusync.ir.program import align
from gpusync.ir.types import Order
from gpusync.programs.process.elf import LOAD_NOTICE
from gpusync.programs.process.glue import LINKED_BINARY, accesses, interceptors, namesake, threads
from gpusync.programs.process.glue.interceptors import INTERPOSED, WRAPPED
from gpusync.programs.process.glue.state import Call, Private, Thread
from gpusync.programs.process.protocol import (
    ARGUMENTS,
    BORROWED,
    LOCATED,
    SCRATCH_BYTES,
    SPARE_STUBS,
    STUB_BYTES,
    SYMBOLS,
    VARIABLE,
    Shared,
    StrongKind,
)

LINKED: tuple[Callable[..., object], ...] = (
    accesses.plain,
    accesses.volatile,
    accesses.joined,
    accesses.begin_atomic,
    accesses.serve_atomic,
    accesses.end_atomic,
    accesses.note_change,
    accesses.thread_fence,
    *dict.fromkeys(WRAPPED.values()),
)
"""The kernel-language functions that the text of `linked_part` calls, each with the prefix `gs_`."""
_STUBS_CALL = (
    interceptors.runtime_call,
    interceptors.located_call,
    *interceptors.UNASKED.values(),
    interceptors.register_linked_binary,
)
_ORDERED = (accesses.on_fault, threads.start_call, threads.join_server)
PRELOADED: tuple[Callable[..., object], ...] = (
    *_STUBS_CALL,
    *_ORDERED,
    interceptors.loaded,
    *dict.fromkeys(INTERPOSED.values()),
)
"""The kernel-language functions that the text of `library` calls."""

_PAGE = 4096
_SIZES = (1, 2, 4, 8, 16)
_PC = "%return = call ptr @llvm.returnaddress(i32 0)\n%pc = ptrtoint ptr %return to i64"
_UPDATES = {
    "exchange": (StrongKind.EXCHANGE, "xchg"),
    "fetch_add": (StrongKind.ADD, "add"),
    "fetch_sub": (StrongKind.ADD, "sub"),
    "fetch_and": (StrongKind.AND, "and"),
    "fetch_or": (StrongKind.OR, "or"),
    "fetch_xor": (StrongKind.XOR, "xor"),
}


def _string(name: str, text: str) -> str:
    return f'@{name} = private constant [{len(text) + 1} x i8] c"{text}\\00"'


def _variable(name: str, struct: type[Struct], alignment: int, is_defined: bool) -> str:
    kind = "thread_local(initialexec) global" if struct is Thread else "global"
    storage = f"{kind} [{align(struct.layout().size, alignment)} x i8]"
    storage = f"{storage} zeroinitializer" if is_defined else f"external {storage}"
    return f"@gpusync_{name} = {storage}, align {alignment}"


def _parameters(count: int) -> str:
    return ", ".join(f"i64 %a{number}" for number in range(count))


def _support(is_library: bool) -> Iterator[str]:
    """The variables, which the library holds, and the functions that the logic calls as `glue_`."""
    for name, struct, alignment in (
        ("shared", Shared, _PAGE),
        ("private", Private, 64),
        ("thread", Thread, 8),
    ):
        yield _variable(name, struct, alignment, is_library)
    if not is_library:
        yield "@gpusync_symbols = external constant ptr"
    yield "declare void @__gcc_personality_v0() nobuiltin"
    yield f"""
@gpusync_stubs = external constant i8
@__libc_stack_end = external global i64
{_string("gpusync_variable", VARIABLE)}

define internal i64 @glue_stack_end() {{
  %end = load i64, ptr @__libc_stack_end
  ret i64 %end
}}
define internal void @glue_touch(i64 %address) {{
  %pointer = inttoptr i64 %address to ptr
  load volatile i8, ptr %pointer
  ret void
}}
define internal void @glue_finally(i64 %body, i64 %cleanup, i64 %argument) uwtable
    personality ptr @__gcc_personality_v0 {{
  %first = inttoptr i64 %body to ptr
  %last = inttoptr i64 %cleanup to ptr
  invoke void %first() to label %returned unwind label %threw
returned:
  call void %last(i64 %argument)
  ret void
threw:
  %exception = landingpad {{ptr, i32}} cleanup
  call void %last(i64 %argument)
  resume {{ptr, i32}} %exception
}}"""
    for name in ("shared", "private", "thread", "symbols", "stubs", "variable"):
        address = f"%at = ptrtoint ptr @gpusync_{name} to i64"
        yield f"define internal i64 @glue_{name}() {{ {address}  ret i64 %at }}"


def _intercept(helper: str, count: int) -> str:
    """The end of an LLVM function that passes its `%target`, `%pc` and `count` arguments to a helper."""
    fields = ["target", "pc", *(f"a{number}" for number in range(count))]
    stores = (
        f"%at{index} = getelementptr i64, ptr %call, i64 {index}\nstore i64 %{field}, ptr %at{index}"
        for index, field in enumerate(fields)
    )
    call = f"%call = alloca [{Call.layout().size // 8} x i64]"
    return "\n".join([call, *stores, f"%result = call i64 @gs_{helper}(ptr %call)", "ret i64 %result }"])


def linked_part(has_hooks: bool) -> Iterator[str]:
    """The glue that is linked into the program itself, so that the hook at each access is a direct call."""
    yield from _support(is_library=False)
    if has_hooks:
        yield from _hooks()
    for name, helper in WRAPPED.items():
        yield f"declare void @__real_{name}()"
        yield f"define hidden i64 @__wrap_{name}({_parameters(6)}) uwtable {{\n{_PC}"
        yield f"%target = ptrtoint ptr @__real_{name} to i64\n{_intercept(helper.__name__, 6)}"


def library() -> Iterator[str]:
    yield from _support(is_library=True)
    yield from (f"declare void @{name}() nobuiltin" for name in BORROWED)
    ordered = {helper.__name__ for helper in _ORDERED}
    table = (f"ptr @{'gs_' * (name in ordered)}{name}" for name in SYMBOLS)
    yield f"""
declare ptr @dlsym(ptr, ptr)
declare ptr @dlvsym(ptr, ptr, ptr)
@stdout = external global ptr
@scratch = internal global [{SCRATCH_BYTES} x i8] zeroinitializer, align 16
@gpusync_symbols = constant [{len(SYMBOLS)} x ptr] [{", ".join(table)}]
{_string("condition_version", "GLIBC_2.3.2")}
@glue_constructor = hidden constant ptr @gs_loaded, section ".init_array"

define void @{LOAD_NOTICE}() uwtable {{
  call void @gs_loaded()
  ret void
}}
define internal i64 @glue_pthread_create() {{
  %found = call i64 @next.pthread_create()
  ret i64 %found
}}"""
    for name in (helper.__name__ for helper in _STUBS_CALL):
        yield f"define hidden i64 @enter_{name}(ptr nest %number, {_parameters(ARGUMENTS)}) uwtable {{\n{_PC}"
        yield f"%target = ptrtoint ptr %number to i64\n{_intercept(name, ARGUMENTS)}"
    for name, helper in INTERPOSED.items():
        # With no version named, older C libraries give the condition variables of LinuxThreads.
        is_versioned = name.startswith("pthread_cond_") and "clock" not in name
        lookup = f"@{'dlvsym' if is_versioned else 'dlsym'}(ptr inttoptr (i64 -1 to ptr), ptr @name.{name}"
        yield f"""
{_string(f"name.{name}", name)}
@found.{name} = internal global ptr null
define internal i64 @next.{name}() uwtable {{
entry:
  %known = load atomic ptr, ptr @found.{name} monotonic, align 8
  %is_new = icmp eq ptr %known, null
  br i1 %is_new, label %find, label %done
find:
  %found = call ptr {lookup}{", ptr @condition_version" * is_versioned})
  store atomic ptr %found, ptr @found.{name} monotonic, align 8
  br label %done
done:
  %function = phi ptr [%known, %entry], [%found, %find]
  %address = ptrtoint ptr %function to i64
  ret i64 %address
}}
define i64 @{name}({_parameters(6)}) uwtable nobuiltin {{
{_PC}
%target = call i64 @next.{name}()
{_intercept(helper.__name__, 6)}"""


def _hooks() -> Iterator[str]:
    """What gcc and clang call in code that was compiled with `-fsanitize=thread`."""

    def hook(name: str, parameters: str, call: str) -> str:
        return (
            f"define void @__tsan_{name}({parameters}) uwtable {{\n{_PC}\ncall void @gs_{call}\nret void }}"
        )

    for verb, writes in (("read", 0), ("write", 1)):
        for size in _SIZES:
            arguments = f"(i64 %address, i64 {size}, i1 {writes}, i64 %pc)"
            for prefix in ("", "unaligned_", "unaligned_volatile_"):
                yield hook(f"{prefix}{verb}{size}", "i64 %address", f"plain{arguments}")
            yield hook(f"volatile_{verb}{size}", "i64 %address", f"volatile{arguments}")
        name = "vptr_update" if writes else "vptr_read"
        yield hook(name, "i64 %address", f"plain(i64 %address, i64 8, i1 {writes}, i64 %pc)")
        extent = "i64 %address, i64 %size"
        yield hook(f"{verb}_range", extent, f"plain({extent}, i1 {writes}, i64 %pc)")
    yield hook("atomic_thread_fence", "i32 %order", "thread_fence(i32 %order, i64 %pc)")
    ignored = "init func_entry func_exit atomic_signal_fence ignore_thread_begin ignore_thread_end"
    yield from (f"define void @__tsan_{name}() {{ ret void }}" for name in ignored.split())
    for name in ("memcpy", "memmove", "memset"):
        yield f"@__tsan_{name} = alias i64 ({', '.join(['i64'] * 6)}), ptr @__wrap_{name}"
    for size in _SIZES:
        yield from _atomics(size)


def _atomics(size: int) -> Iterator[str]:
    """The atomic hooks of one size. Each performs its access as seq_cst, whatever order it logs."""
    word, aligned = f"i{8 * size}", f"seq_cst, align {size}"
    common = f"ptr %pointer, {word} %value, {word} %expected, i32 %order, i64 %pc"

    def cast(value: str, source: str, target: str) -> str:
        operation = (
            "bitcast" if source == target else "zext" if int(source[1:]) < int(target[1:]) else "trunc"
        )
        return f"{operation} {source} {value} to {target}"

    def operation(name: str, kind: StrongKind, perform: str, changes: str) -> str:
        """`perform` sets `%own` to the old value, and `changes` sets `%changes` from `%old`."""
        return f"""
define internal {word} @{name}.{size}({common}) uwtable alwaysinline {{
  %address = ptrtoint ptr %pointer to i64
  %is_served = call i1 @gs_begin_atomic(i64 {kind:d}, i64 %address, i64 {size}, i32 %order, i64 %pc)
  br i1 %is_served, label %ask, label %perform
ask:
  %signed = {"sub" if name == "fetch_sub" else "add"} {word} 0, %value
  %operand = {cast("%signed", word, "i64")}
  %compared = {cast("%expected", word, "i64")}
  %answer = call i64 @gs_serve_atomic(
      i64 {kind:d}, i64 %address, i64 {size}, i32 %order, i64 %operand, i64 %compared, i64 %pc)
  %served = {cast("%answer", "i64", word)}
  br label %done
perform:
  {perform}
  call void @gs_end_atomic(i64 {kind:d}, i64 %address, i32 %order)
  br label %done
done:
  %old = phi {word} [%served, %ask], [%own, %perform]
  {changes}
  call void @gs_note_change(i64 %address, i1 %changes)
  ret {word} %old
}}"""

    def hook(name: str, result: str, parameters: str, failure: str, body: str) -> str:
        return f"""
define {result} @__tsan_atomic{8 * size}_{name}(ptr %pointer, {parameters}) uwtable {{
entry:
  {_PC}
  %order = call i32 @gs_joined(i32 %given, i32 {failure})
  {body}
}}"""

    def run(name: str, value: str = "%value", expected: str = "0", order: str = "%order") -> str:
        operands = f"ptr %pointer, {word} {value}, {word} {expected}, i32 {order}, i64 %pc"
        return f"call {word} @{name}.{size}({operands})"

    valued = f"{word} %value, i32 %given"
    yield operation(
        "load", StrongKind.LOAD, f"%own = load atomic {word}, ptr %pointer {aligned}", "%changes = or i1 0, 0"
    )
    yield hook("load", word, "i32 %given", "0", f"%old = {run('load', '0')}  ret {word} %old")
    exchange = f"%own = atomicrmw xchg ptr %pointer, {word} %value {aligned}"
    yield operation("store", StrongKind.STORE, exchange, "%changes = or i1 1, 1")
    yield hook("store", "void", valued, "0", f"{run('store')}  ret void")
    for name, (kind, verb) in _UPDATES.items():
        new = f"or {word} %value, 0" if verb == "xchg" else f"{verb} {word} %old, %value"
        perform = f"%own = atomicrmw {verb} ptr %pointer, {word} %value {aligned}"
        yield operation(name, kind, perform, f"%new = {new}  %changes = icmp ne {word} %new, %old")
        yield hook(name, word, valued, "0", f"%old = {run(name)}  ret {word} %old")

    swap = f"%pair = cmpxchg ptr %pointer, {word} %expected, {word} %value seq_cst {aligned}"
    perform = f"{swap}  %own = extractvalue {{{word}, i1}} %pair, 0"
    yield operation("cas", StrongKind.CAS, perform, f"%changes = icmp eq {word} %old, %expected")
    compared = f"%old = {run('cas', expected='%expected')}"
    parameters = f"{word} %expected, {valued}, i32 %failure"
    yield hook("compare_exchange_val", word, parameters, "%failure", f"{compared}  ret {word} %old")
    through_slot = f"""
  %expected = load {word}, ptr %slot, align 1
  {compared}
  %is_swapped = icmp eq {word} %old, %expected
  br i1 %is_swapped, label %swapped, label %failed
swapped:
  ret i32 1
failed:
  store {word} %old, ptr %slot, align 1
  ret i32 0"""
    for name in ("compare_exchange_strong", "compare_exchange_weak"):
        yield hook(name, "i32", f"ptr %slot, {valued}, i32 %failure", "%failure", through_slot)
    until_swapped = f"""
  br label %again
again:
  %seen = {run("load", "0", order=f"{Order.RELAXED:d}")}
  %both = and {word} %seen, %value
  %new = xor {word} %both, -1
  %old = {run("cas", "%new", "%seen")}
  %is_swapped = icmp eq {word} %old, %seen
  br i1 %is_swapped, label %swapped, label %again
swapped:
  ret {word} %old"""
    yield hook("fetch_nand", word, valued, "0", until_swapped)


def stubs(functions: Sequence[str]) -> str:
    """Assembly for these functions, each a C identifier. The number goes in r10, as a `nest` parameter."""
    lines = ['.section .note.GNU-stack,"",@progbits', ".text", f".balign {STUB_BYTES}"]
    lines.append(".globl gpusync_stubs; gpusync_stubs:")
    for number, name in enumerate([*functions, *[""] * SPARE_STUBS]):
        helper = "located_call" if not name or LOCATED.search(name) else "runtime_call"
        if unasked := interceptors.UNASKED.get(namesake(name)):
            helper = unasked.__name__
        helper = "register_linked_binary" if name.startswith(LINKED_BINARY) else helper
        label = f".globl {name}; .type {name},@function; {name}: " if name else ""
        lines.append(f"{label}mov ${number},%r10d; jmp enter_{helper}; .balign {STUB_BYTES}")
    return "\n".join([*lines, ""])
