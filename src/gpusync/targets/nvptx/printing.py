"""`print` and `assert` through the driver's vprintf and __assertfail, as near to Python as printf gets."""

from __future__ import annotations

from collections.abc import Sequence

from gpusync.ir.program import Instruction, Value
from gpusync.ir.types import bool_, float32, float64
from gpusync.targets.llvm_text import NARROW_FLOAT, scalar
from gpusync.targets.nvptx.emitter import NvptxEmitter

VALUES_IN_ONE_CALL = 16
"""vprintf takes 32 arguments, and a float needs two."""

# The double nearest to the shortest decimal that rounds to a given float32. `%.9g` prints that decimal.
SHORTEST_FLOAT32 = """
define internal double @shortest(float %number) noinline {
entry:
  %exact = fpext float %number to double
  br label %try
try:
  %scale = phi double [1.0e-38, %entry], [%finer, %try]
  %scaled = fmul double %exact, %scale
  %digits = call double @llvm.rint.f64(double %scaled)
  %decimal = fdiv double %digits, %scale
  %back = fptrunc double %decimal to float
  %finer = fmul double %scale, 10.0
  %differs = fcmp one float %back, %number
  br i1 %differs, label %try, label %done
done:
  ret double %decimal
}"""

# Whether 15 digits are known to give a double back. Powers of ten are exact up to 1e22.
IS_SHORT_FLOAT64 = """
define internal i1 @is_short(double %number) noinline {
entry:
  br label %try
try:
  %scale = phi double [1.0, %entry], [%finer, %next]
  %scaled = fmul double %number, %scale
  %digits = call double @llvm.rint.f64(double %scaled)
  %size = call double @llvm.fabs.f64(double %digits)
  %few = fcmp olt double %size, 1.0e15
  %exact = fcmp ole double %scale, 1.0e22
  %usable = and i1 %few, %exact
  br i1 %usable, label %next, label %done
next:
  %decimal = fdiv double %digits, %scale
  %finer = fmul double %scale, 10.0
  %differs = fcmp one double %decimal, %number
  br i1 %differs, label %try, label %done
done:
  ret i1 %usable
}"""


class PrintingEmitter(NvptxEmitter):
    def lower_print(self, instruction: Instruction) -> None:
        first, *rest = instruction.text
        for start in range(0, len(rest) or 1, VALUES_IN_ONE_CALL):
            chunk = slice(start, start + VALUES_IN_ONE_CALL)
            self._printf("" if start else first, instruction.operands[chunk], rest[chunk])

    def lower_fail(self, instruction: Instruction) -> None:
        at = instruction.span.user
        if instruction.operands:
            # __assertfail takes only fixed text, so the values go before it.
            first, *rest = instruction.text
            rest[-1] += "\n"
            self.lower_print(
                Instruction(instruction.op, (), instruction.operands, text=(f"{at}: {first}", *rest))
            )
        message, file, function = map(
            self._string, ("...".join(instruction.text), at.file, self.function.name)
        )
        self.call("void", "__assertfail", message, file, f"i32 {at.line}", function, "i64 1")
        self.line("unreachable")

    def _printf(self, first: str, values: Sequence[Value], after: Sequence[str]) -> None:
        template, arguments, short = _literal(first), [], "true"
        for value, text in zip(values, after, strict=True):
            conversion, converted = self._conversion(value)
            template += conversion + _literal(text)
            arguments += converted
            if value.type is float64:
                self.header[IS_SHORT_FLOAT64] = None
                short = self.compute(f"and i1 {short}, {self.invoke('i1', '@is_short', converted[0])}")
        packed = self.stack_slot(f"[{len(arguments) or 1} x i64]")
        for index, argument in enumerate(arguments):
            self.line(
                f"store {argument}, ptr {self.compute(f'getelementptr i64, ptr {packed}, i32 {index}')}"
            )
        formats = (self._string(template.replace("\0", digits)) for digits in ("15", "17"))
        self.call("i32", "vprintf", self._choose(short, *formats), f"ptr {packed}")

    def _conversion(self, value: Value) -> tuple[str, list[str]]:
        """A printf conversion and its 8-byte arguments. A NUL stands for the precision of a double."""
        type_, text = scalar(value), self.get(value)
        if type_ is bool_:
            return "%s", [self._choose(text, self._string("True"), self._string("False"))]
        if type_.is_integer:
            if type_.bits < 64:
                text = self.compute(f"{'sext' if type_.is_signed else 'zext'} i{type_.bits} {text} to i64")
            return "%lld" if type_.is_signed else "%llu", [f"i64 {text}"]
        if type_ is float64:
            return "%.\0g%s", [self._unsigned_nan(text), self._point(text, "1.0e15")]
        self.header[SHORTEST_FLOAT32] = None
        single = text if type_ is float32 else self.widen_float(type_, text)
        decimal = self.invoke("double", "@shortest", f"float {single}")
        digits, exact = 5 if type_ in NARROW_FLOAT else 9, self.compute(f"fpext float {single} to double")
        return f"%.{digits}g%s", [self._unsigned_nan(decimal), self._point(exact, f"1.0e{digits}")]

    def _unsigned_nan(self, number: str) -> str:
        """printf would show a NaN's sign."""
        is_nan = self.compute(f"fcmp uno double {number}, 0.0")
        return "double " + self.compute(f"select i1 {is_nan}, double 0x7FF8000000000000, double {number}")

    def _point(self, number: str, exponent_from: str) -> str:
        """The `.0` that Python puts after a whole number, where printf will have used no exponent."""
        nearest = self.call("double", "llvm.rint.f64", f"double {number}")
        size = self.call("double", "llvm.fabs.f64", f"double {number}")
        whole = self.compute(f"fcmp oeq double {nearest}, {number}")
        small = self.compute(f"fcmp olt double {size}, {exponent_from}")
        return self._choose(self.compute(f"and i1 {whole}, {small}"), self._string(".0"), self._string(""))

    def _choose(self, condition: str, if_true: str, if_false: str) -> str:
        return "ptr " + self.compute(f"select i1 {condition}, {if_true}, {if_false}")

    def _string(self, text: str) -> str:
        """A pointer to a C string."""
        data = _without_nul(text).encode(errors="backslashreplace") + b"\0"
        name = f"@text_{len(self.header)}"
        escaped = "".join(f"\\{byte:02x}" for byte in data)
        self.header[
            f'{name} = private unnamed_addr addrspace(1) constant [{len(data)} x i8] c"{escaped}"'
        ] = None
        return "ptr " + self.compute(f"addrspacecast ptr addrspace(1) {name} to ptr")


def _without_nul(text: str) -> str:
    return text.replace("\0", "\\x00")


def _literal(text: str) -> str:
    return _without_nul(text).replace("%", "%%")
