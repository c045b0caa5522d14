"""Instructions and intrinsics that mean the same on every target, on operands for which they are defined."""

from tests.llvm.support import Case

INTEGERS = (8, 16, 24, 32, 48, 64, 96, 128)


def integer_cases():
    for bits in INTEGERS:
        t = f"i{bits}"
        for opcode in ("add", "sub", "mul", "and", "or", "xor"):
            yield Case((t, t), t, f"{opcode} {t} %a, %b")
        count = f"%n = urem i8 %b, {bits}; %m = zext i8 %n to i256; %k = trunc i256 %m to {t}"
        for opcode in ("shl", "lshr", "ashr"):
            yield Case(
                (t, "i8"),
                t,
                f"{count}; {opcode} {t} %a, %k",
            )
        for predicate in ("eq", "ne", "ult", "uge", "slt", "sle", "sgt"):
            yield Case((t, t), "i8", f"%p = icmp {predicate} {t} %a, %b; sext i1 %p to i8")
        for other in (1, 4, *INTEGERS):
            for back in ("zext", "sext") * (other < bits):
                yield Case((t,), t, f"%n = trunc {t} %a to i{other}; {back} i{other} %n to {t}")
        for opcode in ("udiv", "urem", "sdiv", "srem") * (bits <= 64):
            yield Case((t, t), t, f"%n = and {t} %b, -2; %m = or {t} %n, 2; {opcode} {t} %a, %m")
    for opcode in ("add", "sub", "mul", "xor"):
        yield Case(
            ("i8", "i8"),
            "i8",
            f"%x = trunc i8 %a to i1; %y = trunc i8 %b to i1; %z = {opcode} i1 %x, %y; zext i1 %z to i8",
        )


def intrinsic_cases():
    for t, suffix in [("i8", "i8"), ("i32", "i32"), ("i64", "i64"), ("<2 x i16>", "v2i16")]:
        for name in (
            "smin",
            "smax",
            "umin",
            "umax",
            "sadd.sat",
            "ssub.sat",
            "uadd.sat",
            "usub.sat",
            "scmp",
            "ucmp",
        ):
            overload = f"{suffix}.{suffix}" if "cmp" in name else suffix
            yield Case((t, t), t, f"call {t} @llvm.{name}.{overload}({t} %a, {t} %b)")
        for name in ("ctpop", "bitreverse", *["bswap"] * (t != "i8")):
            yield Case((t,), t, f"call {t} @llvm.{name}.{suffix}({t} %a)")
        for name in ("ctlz", "cttz", "abs"):
            yield Case((t,), t, f"call {t} @llvm.{name}.{suffix}({t} %a, i1 false)")
        for name in ("fshl", "fshr"):
            yield Case((t, t, t), t, f"call {t} @llvm.{name}.{suffix}({t} %a, {t} %b, {t} %c)")
        for name in ("sadd", "uadd", "ssub", "usub", "smul", "umul") * (t[0] == "i"):
            pair = f"{{{t}, i1}}"
            call = f"%s = call {pair} @llvm.{name}.with.overflow.{t}({t} %a, {t} %b)"
            yield Case((t, t), t, f"{call}; extractvalue {pair} %s, 0")
            yield Case((t, t), "i8", f"{call}; %o = extractvalue {pair} %s, 1; zext i1 %o to i8")
    for name in ("add", "mul", "xor", "smin", "umax"):
        yield Case(("<4 x i16>",), "i16", f"call i16 @llvm.vector.reduce.{name}.v4i16(<4 x i16> %a)")


def float_cases():
    for t, bits in [("float", 32), ("double", 64)]:
        # The bits of a NaN differ among targets.
        canonical = f"%n = fcmp uno {t} %x, %x; select i1 %n, {t} 0.0, {t} %x"
        for opcode in ("fadd", "fsub", "fmul", "fdiv", "frem"):
            yield Case((t, t), t, f"%x = {opcode} {t} %a, %b; {canonical}")
        for predicate in "oeq one olt ole ogt oge ord ueq une ult ule ugt uge uno true false".split():
            yield Case((t, t), "i8", f"%p = fcmp {predicate} {t} %a, %b; zext i1 %p to i8")
        for name in ("fabs", "floor", "ceil", "trunc", "rint", "round", "sqrt"):
            yield Case((t,), t, f"%x = call {t} @llvm.{name}.f{bits}({t} %a); {canonical}")
        scaled = f"%e = ashr i32 %b, {26 - bits // 10}; %x = call {t} @llvm.ldexp.f{bits}.i32({t} %a, i32 %e)"
        yield Case((t, "i32"), t, f"{scaled}; {canonical}")
        for classes in (0b11, 0b1001100, 0b0110010000, 0b1000100100):
            yield Case(
                (t,), "i8", f"%p = call i1 @llvm.is.fpclass.f{bits}({t} %a, i32 {classes}); zext i1 %p to i8"
            )
        for integer in ("i8", "i24", "i32", "i64"):
            yield from (
                Case((integer,), t, f"{opcode} {integer} %a to {t}") for opcode in ("sitofp", "uitofp")
            )
        for sign in "su":
            halved = f"%x = {sign}itofp i16 %a to {t}; %y = fmul {t} %x, 0.375"
            yield from (
                Case(("i16",), to, f"{halved}; fpto{sign}i {t} %y to {to}") for to in ("i16", "i32", "i64")
            )
        yield Case((t,), t, f"fneg {t} %a")


def aggregate_cases():
    three, words, nested = "<3 x i16>", "<4 x i32>", "{i8, [2 x {i16, i32}], i24}"
    yield Case((three, three), three, f"mul {three} %a, <i16 3, i16 -1, i16 0>")
    yield Case((words,), words, f"add {words} %a, splat (i32 -7)")
    for to in ("i128", "<2 x double>", "<16 x i8>", "<8 x half>"):
        yield Case((words,), to, f"bitcast {words} %a to {to}")
    yield Case(("i48",), three, f"bitcast i48 %a to {three}")
    yield Case(("<8 x i8>",), "i8", "%p = icmp slt <8 x i8> %a, zeroinitializer; bitcast <8 x i1> %p to i8")
    yield Case(
        (words, words), words, f"%p = icmp ult {words} %a, %b; select <4 x i1> %p, {words} %a, {words} %b"
    )
    yield Case((words, "i32"), "i32", f"%n = and i32 %b, 3; extractelement {words} %a, i32 %n")
    yield Case((words, "i32"), words, f"%n = and i32 %b, 3; insertelement {words} %a, i32 %b, i32 %n")
    yield Case((three, three), "<2 x i16>", f"shufflevector {three} %a, {three} %b, <2 x i32> <i32 5, i32 1>")
    yield Case((nested,), "i32", f"extractvalue {nested} %a, 1, 1, 1")
    yield Case(
        (nested, "i16"),
        "i16",
        f"%x = insertvalue {nested} %a, i16 %b, 1, 1, 0; extractvalue {nested} %x, 1, 1, 0",
    )
    yield Case((), "i64", "%p = getelementptr <{i8, i64}>, ptr %in, i32 1, i32 1; load i64, ptr %p, align 1")
    yield Case(
        ("i8",),
        "i16",
        "%n = and i8 %a, 3; %p = getelementptr {i8, [4 x i16]}, ptr %in, i8 2, i32 1, i8 %n; "
        "load i16, ptr %p",
    )


GROUPS = {
    each.__name__: list(each()) for each in (integer_cases, intrinsic_cases, float_cases, aggregate_cases)
}
