"""Cases like those of arithmetic_cases.py, for instructions that use memory or other threads."""

import functools
import itertools

from gpusync.frontends.ptx.forms import MEANINGS, Pattern, look_up
from gpusync.frontends.ptx.instructions import narrow_matrices
from gpusync.frontends.ptx.instructions.atomics import OPERATIONS
from gpusync.frontends.ptx.instructions.matrices import shape_of
from gpusync.frontends.ptx.instructions.warps import reduce_floats
from gpusync.frontends.ptx.types import TYPES
from tests.ptx.arithmetic_cases import Case

PACKED = {"f16": "f16x2", "bf16": "bf16x2", "tf32": "f32", "f32": "f32", "f64": "f64"}
# An `and` and an `or` that keep a float's sign and digits, and bring its exponent near zero.
TAMING = {
    "f16x2": (0x8FFF8FFF, 0x30003000),
    "bf16x2": (0x83FF83FF, 0x3C003C00),
    "f32": (0x83FFFFFF, 0x3C000000),
    "f64": (0x803FFFFFFFFFFFFF, 0x3FC0000000000000),
    "b32": (-1, 0),
}
MBARRIER_STEPS = {
    "pending_count": "mbarrier.arrive.noComplete.shared.b64 w, [mine], 1; mbarrier.pending_count.b64 $0, w;",
    "test_wait": "$arrive _, [mine], 2; $test p, [mine], w;",
    "parity": "and.b32 u, $2, 1; $arrive _, [mine], 2; mbarrier.test_wait.parity.shared.b64 p, [mine], u;",
    "arrive_drop": """sub.u32 t, t, 2; mbarrier.arrive_drop.shared.b64 _, [mine]; $arrive _, [mine], t;
        and.b32 u, $2, 1; add.u32 t, t, u; $arrive w, [mine], t; $test p, [mine], w;""",
    "bytes": """sub.u32 t, t, 2; mbarrier.arrive.expect_tx.shared.b64 _, [mine], 16; $arrive _, [mine], t;
        and.b32 u, $2, 16; mbarrier.complete_tx.relaxed.cta.shared.b64 [mine], u; $test p, [mine], w;""",
}
READ_MINE = (
    """bar.sync 0; ld.shared.v4.b32 {x0, x1, x2, x3}, [mine]; ld.shared.v4.b32 {x4, x5, x6, x7}, [mine+16];"""
)


def _case(name, code, types):
    return Case(name, " ".join(code.split()), tuple(TYPES[word] for word in types.split()))


def _opcodes(mnemonic):
    """The mnemonic's opcodes, except those that product_cases.py or test_narrow_floats.py covers."""
    elsewhere = (narrow_matrices.__name__, reduce_floats)
    meanings = [
        each for each in MEANINGS[mnemonic] if {each.function, each.function.__module__}.isdisjoint(elsewhere)
    ]
    return [opcode for meaning in meanings for opcode in meaning.pattern.opcodes()]


def _vector(letter, count):
    return "{" + ", ".join(f"{letter}{number}" for number in range(count)) + "}"


def _folded(count):
    """Code that makes one result of the registers x0, x1 and so on."""
    return "mov.b32 $0, 0;" + "".join(f"mad.lo.u32 $0, $0, 31, x{number};" for number in range(count))


def _warps():
    for opcode in _opcodes("shfl"):
        yield _case(opcode, f"{opcode} $0, $1, $2, $3, -1;", "b32 b32 b32 b32")
        yield _case(f"{opcode} predicate", f"{opcode} t|$0, $1, $2, $3, -1;", "pred b32 b32 b32")
    two_groups = "mov.u32 t, %laneid; setp.lt.u32 q, t, 11; selp.b32 v, 0x7ff, 0xfffff800, q;"
    for name, start in (("", "mov.b32 v, -1;"), (" in two groups", two_groups)):
        for opcode in _opcodes("vote"):
            code = f"{start} setp.gt.u32 p, $1, 1; {opcode} $0, !p, v;"
            yield _case(opcode + name, code, f"{opcode.rpartition('.')[2]} b32")
        for opcode in _opcodes("match") + _opcodes("redux"):
            yield _case(opcode + name, f"{start} {opcode} $0, $1, v;", f"b32 {opcode[-3:]}")
        yield _case(f"match.all predicate{name}", f"{start} match.all.sync.b32 _|$0, $1, v;", "pred b32")
    yield _case("elect.sync", "elect.sync $0|p, -1; @p add.u32 $0, $0, 64;", "b32")
    yield _case("movmatrix", "movmatrix.sync.aligned.m8n8.trans.b16 $0, $1;", "b32 b32")
    masks = [f"lanemask_{relation}" for relation in ("eq", "lt", "le", "gt", "ge")]
    for name in ["laneid", "nctaid.x", "clusterid.x", "cluster_ctarank", "cluster_nctarank", *masks]:
        yield _case(f"%{name}", f"mov.u32 $0, %{name};", "b32")


def _barriers():
    vote = "setp.ne.u32 p, $1, 33;"
    yield _case("bar.red.popc", f"{vote} bar.red.popc.u32 $0, 0, p;", "u32 u32")
    yield _case("bar.red.and", f"{vote} bar.red.and.pred $0, 0, p;", "pred u32")
    yield _case("bar.red.or", f"{vote} bar.red.or.pred $0, 0, !p;", "pred u32")
    counted = "mov.u32 t, %tid.x; shr.u32 t, t, 6; add.u32 t, t, 1; barrier.red.popc.u32 $0, t, 64, p;"
    yield _case("barrier.red.popc counted", vote + counted, "u32 u32")
    for name, steps in MBARRIER_STEPS.items():
        code = f"""and.b32 t, $1, 7; add.u32 t, t, 3; mbarrier.init.shared.b64 [mine], t; $arrive w, [mine];
            {steps} {"" if "$0" in steps else "selp.u32 $0, 1, 0, p;"} mbarrier.inval.shared.b64 [mine];"""
        code = code.replace("$arrive", "mbarrier.arrive.shared.b64").replace(
            "$test", "mbarrier.test_wait.shared.b64"
        )
        yield _case(f"mbarrier {name}", code, "u32 u32 u32")


def _atomics():
    scalars = [pattern for pattern in (*OPERATIONS, "exch b32|b64", "cas b16|b32|b64") if "v2" not in pattern]
    for (space, at), pattern in itertools.product({"global": "[cell]", "shared": "[mine]"}.items(), scalars):
        for opcode in Pattern.parse(f"atom {space} {pattern}").opcodes():
            type_ = look_up(opcode)[0].type
            store, load = f"st.{space}.b{type_.bits} {at}, $1;", f"ld.{space}.b{type_.bits} $0, {at};"
            update, types = (
                f"{store} {opcode} $0, {at}, $2{', $3' * ('cas' in opcode)};",
                f"{type_.name} " * 4,
            )
            yield _case(f"{opcode} old", update, types)
            yield _case(opcode, update + load, types)
            if pattern in OPERATIONS:
                red = opcode.replace("atom", "red")
                yield _case(red, f"{store} {red} {at}, $2; {load}", types)
    for opcode in (
        "atom.global.add.v2.f32",
        *Pattern.parse("atom global add|min|max noftz v2 f16x2|bf16x2").opcodes(),
    ):
        type_ = opcode.rpartition(".")[2]
        code = f"st.global.v2.b32 [cell], {{$1, $2}}; {opcode} {{t, u}}, [cell], {{$3, $4}};"
        yield _case(opcode, code + "ld.global.b64 $0, [cell];", "b64" + f" {type_}" * 4)
    start = """.reg .b128 x<3>; st.shared.v2.b64 [mine], {$1, $2};
        mov.b128 x1, {$2, $1}; mov.b128 x2, {$3, $4};"""
    for opcode, values in (("atom.shared.cas.b128", "x1, x2"), ("atom.shared.exch.b128", "x2")):
        update = f"{start} {opcode} x0, [mine], {values};"
        fold = "mov.b128 {$0, w}, x0; mad.lo.u64 $0, $0, 31, w;"
        yield _case(f"{opcode} old", update + fold, "b64 " * 5)
        yield _case(opcode, f"{update} ld.shared.b128 x0, [mine]; {fold}", "b64 " * 5)


def _memory():
    for type_ in ("u8", "s8", "u16", "s16", "u32", "s32"):
        yield _case(f"ld.{type_}", f"st.shared.b64 [mine], $1; ld.shared.{type_} $0, [mine+4];", "b64 b64")
    for size, limit in itertools.product((4, 8, 16), "tp"):
        code = f"""st.shared.v2.b64 [mine], {{-1, -1}}; add.u64 w, in, 0x30000; and.b64 w, w, -16;
            rem.u32 t, $1, {size + 1}; setp.gt.u32 p, $1, 15;
            cp.async.ca.shared.global [mine], [w], {size}, {limit}; cp.async.wait_all;
            ld.shared.v2.b64 {{$0, w}}, [mine]; xor.b64 $0, $0, w;"""
        yield _case(f"cp.async of {size} limited by {limit}", code, "b64 u32")
    start = """.reg .b32 x<4>; mov.b32 x0, $4; mov.b32 x1, $3; mov.b32 x2, $2; mov.b32 x3, $1; bar.sync 0;
        st.shared.v4.b32 [mine], {$1, $2, $3, $4}; bar.sync 0; xor.b32 v, mine, 96;"""
    for opcode in _opcodes("ldmatrix") + _opcodes("stmatrix"):
        if opcode.endswith(".shared.b16"):
            registers = _vector("x", int(opcode.split(".x")[1][0]))
            store = f"{opcode} [v], {registers}; bar.sync 0; ld.shared.v4.b32 {_vector('x', 4)}, [mine];"
            code = f"{opcode} {registers}, [v];" if opcode.startswith("ld") else store
            yield _case(opcode, f"{start} {code} {_folded(4)} bar.sync 0;", "b32 " * 5)


def _filled(letter, count, source, type_, tamed):
    """Code that fills registers from other lanes' operands."""
    bits = TYPES[type_].bits
    code = f".reg .b{bits} {letter}<{count}>;"
    for number in range(count):
        name, lanes = f"{letter}{number}", f"{5 * number % 32}, 31, -1"
        if bits == 32:
            code += f"shfl.sync.bfly.b32 {name}, {source}, {lanes};"
        else:
            code += f"""mov.b64 {{t, u}}, {source}; shfl.sync.bfly.b32 t, t, {lanes};
                shfl.sync.bfly.b32 u, u, {lanes}; mov.b64 {name}, {{t, u}};"""
        if tamed:
            kept, forced = TAMING[type_]
            code += f"and.b{bits} {name}, {name}, {kept}; or.b{bits} {name}, {name}, {forced};"
    return code


def _is_sampled(opcode):
    """Of the many integer products, those whose factors differ in sign, and saturate in one order only."""
    form, _ = look_up(opcode)
    signs = "".join(type_.name[0] for type_ in form.types[1:3])
    return "rn" not in form and (form.type.format or signs == ("us" if "satfinite" in form else "su"))


def _products():
    for opcode in filter(_is_sampled, _opcodes("mma")):
        form, _ = look_up(opcode)
        (m, n, k), factors = shape_of(form), form.types[1:]
        types = [PACKED.get(type_.name, "b32") for type_ in factors]
        counts = [
            size * each.bits // max(each.bits, 32) // 32
            for size, each in zip((m * k, k * n, m * n), factors, strict=True)
        ]
        a, b, c = map(_vector, "abc", counts)
        for tamed in (False, True) if form.type.format else (False,):
            code = "".join(map(_filled, "abc", counts, ("$1", "$2", "$3"), types, [tamed] * 3))
            # Each warp keeps a different one of its registers.
            code += (
                f"{opcode} {c}, {a}, {b}, {c}; mov.u32 t, %tid.x; shr.u32 t, t, 5; rem.u32 t, t, {counts[2]};"
            )
            for number in range(counts[2]):
                code += f"setp.eq.u32 p, t, {number}; @p mov.b{TYPES[types[2]].bits} $0, c{number};"
            yield _case(opcode + " tamed" * tamed, code, " ".join([types[2], *types]))


def _wmma():
    """Each warp takes all three matrices from its kilobyte of shared memory, and puts the result there."""
    layouts = itertools.cycle([("row", "col"), ("col", "row"), ("row", "row"), ("col", "col")])
    for opcode in filter(_is_sampled, _opcodes("wmma")):
        form, _ = look_up(opcode)
        if ".mma." not in opcode or ".row.row." not in opcode or "satfinite" in form:
            continue
        (first, second), (m, n, k), result = next(layouts), shape_of(form), form.type
        factor = form.types[1] if len(form.types) == 4 else TYPES["f16"]
        opcode = opcode.replace("row.row", f"{first}.{second}").replace("s8.u8", "s8.s8")
        code, fragments, type_ = "", [], PACKED.get(factor.name, "b32").replace("f64", "f32")
        for letter, layout, each, size in (
            ("a", first, factor, m * k),
            ("b", second, factor, k * n),
            ("c", first, result, m * n),
        ):
            count = (
                8 if each.name == "f16" and letter != "c" else size * each.bits // max(each.bits, 32) // 32
            )
            fragments.append(_vector(letter, count))
            code += f""".reg .b{max(each.bits, 32)} {letter}<{count}>;
                wmma.load.{letter}.sync.aligned.{layout}.m{m}n{n}k{k}.shared.{each.name}
                {fragments[-1]}, [v];"""
        a, b, c = fragments
        code = f"""{_filled("x", 8, "$1", type_, tamed=True)} bar.sync 0; and.b32 v, mine, -1024;
            st.shared.v4.b32 [mine], {{x0, x1, x2, x3}};
            st.shared.v4.b32 [mine+16], {{x4, x5, x6, x7}}; bar.sync 0;
            {code} {opcode} {c}, {a}, {b}, {c}; bar.sync 0;
            wmma.store.d.sync.aligned.{second}.m{m}n{n}k{k}.shared.{result.name} [v], {c};
            {READ_MINE} {_folded(8)}"""
        yield _case(opcode, code, f"b32 {type_}")


@functools.cache
def cases():
    return [*_warps(), *_barriers(), *_atomics(), *_memory(), *_products(), *_wmma()]
