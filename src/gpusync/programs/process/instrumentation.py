"""Have the host's compiler call the glue at each access, and tell what the glue would still not see.

The calls are those that the compiler adds for ThreadSanitizer, such as `__tsan_read4`, and the glue defines
them in place of its library. They give each access with its size and order, which protecting pages cannot.
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Sequence

# These flags keep string functions (fortified ones too) as calls and turn off link-time code generation,
# since that code would have no hooks. Tail calls are off because a hook finds its line from its return
# address.
_COMMON = (
    "-fsanitize=thread -U__SANITIZE_THREAD__ -fno-lto -fno-optimize-sibling-calls "
    "-fno-builtin-memcpy -fno-builtin-memmove -fno-builtin-memset -fno-builtin-memcmp "
    "-Xpreprocessor -U_FORTIFY_SOURCE"
)
_GCC = (
    "--param=tsan-distinguish-volatile=1 --param=tsan-instrument-func-entry-exit=0 -Wno-tsan "
    "-mstringop-strategy=libcall"
)
_CLANG = (
    "-mllvm -tsan-distinguish-volatile=1 -mllvm -tsan-instrument-func-entry-exit=0 "
    "-mllvm -tsan-instrument-read-before-write=1 -Wno-unused-command-line-argument"
)
_OWN_SANITIZER = re.compile(r"-fsanitize=\S*?\b(address|thread|leak|memory)\b")

_LIBRARY = re.compile(
    r"(?<![^\s,=])(?:-l\s?|--library[\s=])([\w+.:-]+)|([^\s,=/]+\.(?:o|a|so[.\d]*))(?![^\s,])"
)
_RUNTIMES = {"c", "m", "dl", "rt", "pthread", "stdc++", "stdc++fs", "gcc", "gcc_s", "atomic"}
_OTHER_OPTIONS = {"ineinfo", "ink", "dir", "to"}
"""What follows `-l` in those of nvcc's options that name no library."""
_FOR_THE_LINKER = re.compile(r"linker|-Wl|(?<![^\s,=])-[LTB]|library-path|@|optf|options-file|specs")

_UNSEEN_IMPORTS = {
    "OpenMP": r"GOMP_\w+|__kmpc_\w+",
    "MPI": r"P?MPI_\w+",
    "C11 threads": r"thrd_create|mtx_\w+|cnd_\w+|call_once",
    "pipes": r"pipe2?|mkfifo(at)?",
    "sockets": r"socket(pair)?",
    "atomics from libatomic": r"__atomic_(?!is_lock_free|feraiseexcept)\w+",
    "futures that become ready at a thread's exit": r"_ZNSt13__future_base13_State_baseV211_Make_ready\w+",
    "{}": r"eventfd|p?poll|__p?poll_chk|p?select|epoll_p?wait2?|sigwait(info)?|sigtimedwait|sigsuspend"
    r"|signalfd|pthread_(kill|sigqueue|cancel)|dlm?open|mq_open|msgget|semget|flock|flockfile|aio_\w+|lio_listio",
}
_NEEDS_HOOKS = re.compile(
    r"Managed|__managed__|(Malloc|Alloc)Host|Host(Malloc|Alloc|Register|Func|Node)|AddCallback|GraphAddNode"
    r"|MemPoolCreate|(Stream|Event)Query|StreamCreate|GetGlobal|GetProcAddress|_ptds|_ptsz|_spt\b|MallocWithFlags"
    r"|pthread_create|_M_start_thread|<thread>|<future>"
)
_WAKERS = re.compile(r"sem_open|shm_open|shmat|u?alarm|setitimer|timer_create")


def is_needed(text: str) -> bool:
    """Whether a program with these imports has any use for the hooks. Given its source, this is a guess.

    Without mapped memory or a second thread the hooks would log nothing, and without a query or a stream of
    its own the host has nothing to poll. Such a program is spared the hooks' cost.
    """
    return bool(_NEEDS_HOOKS.search(text))


def for_nvcc(flags: Sequence[str]) -> list[tuple[str, ...]]:
    """The options to try adding to nvcc's `flags`."""
    if _OWN_SANITIZER.search(_all_options(flags)):
        return []
    return [(f"-Xcompiler={','.join(f'{_COMMON} {own}'.split())}",) for own in (_GCC, _CLANG)]


def for_clang(flags: Sequence[str]) -> tuple[str, ...]:
    """The options to add to hipcc's `flags`."""
    return () if _OWN_SANITIZER.search(_all_options(flags)) else tuple(f"{_COMMON} {_CLANG}".split())


def _all_options(flags: Sequence[str]) -> str:
    return " ".join(
        [os.environ.get("NVCC_PREPEND_FLAGS", ""), *flags, os.environ.get("NVCC_APPEND_FLAGS", "")]
    )


def unseen(flags: Sequence[str], compiled: Sequence[str], imports: Collection[str], was_refused: bool) -> str:
    """A phrase that says why some of a program's accesses or synchronization may go unseen, if any may."""
    options = _all_options(flags)
    if own := _OWN_SANITIZER.search(options):
        return f"the program is built with -fsanitize={own[1]}"
    if was_refused:
        return "the host compiler refuses -fsanitize=thread or its options"
    if compiled:
        return f"{os.path.basename(compiled[0])} was compiled elsewhere"
    for cause, pattern in _UNSEEN_IMPORTS.items():
        if name := min(filter(re.compile(pattern).fullmatch, imports), default=""):
            return f"the program uses {cause.format(name)}"
    for library, file in _LIBRARY.findall(options):
        if library not in _RUNTIMES | _OTHER_OPTIONS:
            return f"{file or f'the library {library}'} was compiled elsewhere"
    return ""


def names_linker_inputs(flags: Sequence[str]) -> bool:
    """Whether the flags may have the linker read any file but those of the system's runtimes."""
    options = _all_options(flags)
    libraries = {library for library, _ in _LIBRARY.findall(options)}
    return bool(libraries - _RUNTIMES - _OTHER_OPTIONS or _FOR_THE_LINKER.search(options))


def can_be_woken(imports: Collection[str]) -> bool:
    """Whether a timer or another process may end the untimed wait of a thread."""
    return any(map(_WAKERS.fullmatch, imports))
