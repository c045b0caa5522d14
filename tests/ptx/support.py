"""Small PTX kernels for the tests."""

import numpy as np

import gpusync as gs

HEADER = ".version 8.6\n.target sm_90\n.address_size 64\n"
_START = """.visible .entry k(.param .u64 first, .param .u64 second) {
.reg .pred %p<8>; .reg .b16 %h<8>; .reg .b32 %r<16>, tid; .reg .f32 %f<8>; .reg .b64 %d<8>, in, out, mine;
ld.param.u64 in, [first]; ld.param.u64 out, [second]; mov.u32 tid, %tid.x; mad.wide.u32 mine, tid, 4, out;
"""


def module_text(body, before=""):
    """`k(in, out)`, in which `mine` points to the thread's own word of `out`."""
    return f"{HEADER}{before}\n{_START}{body}\n}}\n"


def line_of(text, part):
    return text.count("\n", 0, text.index(part)) + 1


def arrays():
    return np.arange(256, dtype=np.int32), np.zeros(256, np.int32)


def output(body, before="", threads=1):
    given, out = arrays()
    gs.loads(module_text(body, before))["k"][1, threads](given, out)
    return out.tolist()


def checked(body, before="", threads=64, blocks=1, **options):
    return gs.check(gs.loads(module_text(body, before))["k"].configure(blocks, threads, **options), *arrays())
