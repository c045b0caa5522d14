"""Write host IR as LLVM text."""

from __future__ import annotations

from gpusync.ir.attributes import AtomicOp, Invariance
from gpusync.ir.program import Constant, Function, Instruction, Program, Register
from gpusync.ir.types import Pointer, Scope
from gpusync.targets.cpu.coroutines import FRAME
from gpusync.targets.cpu.jit import Address, address_symbol
from gpusync.targets.llvm_text import NARROW_FLOAT, Emitter, scalar, symbol_name


class HostEmitter(Emitter):
    """The program's first `exported` functions are visible to the loader."""

    target_name = "the CPU"

    def __init__(self, program: Program, exported: int = 1) -> None:
        super().__init__(program)
        self.exports = {function: symbol_name(function.name) for function in program.functions[:exported]}
        self.symbols.update({function: f"@{name}" for function, name in self.exports.items()})
        self.addresses: dict[Address, int] = {}
        """The addresses that the text names by number, in that order."""

    def _constant(self, constant: Constant) -> str:
        if not isinstance(constant.value, Address):
            return super()._constant(constant)
        symbol = "@" + address_symbol(self.addresses.setdefault(constant.value, len(self.addresses)))
        self.header[f"{symbol} = external global [0 x i8]"] = None
        is_pointer = isinstance(constant.type, Pointer)
        return symbol if is_pointer else self.compute(f"ptrtoint ptr {symbol} to {self.type(constant.type)}")

    def linkage(self, function: Function) -> str:
        return "" if function in self.exports else "internal"

    def parameter(self, function: Function, register: Register) -> str:
        return "ptr noalias" if register is FRAME else super().parameter(function, register)

    def sync_scope(self, scope: Scope) -> str:
        """A cluster's threads take turns on one core, so only the compiler could reorder them."""
        return 'syncscope("singlethread")' if scope <= Scope.CLUSTER else ""

    def load_metadata(self, instruction: Instruction) -> str:
        return ", !invariant.load !{}" if instruction.attribute is Invariance.BLOCK else ""

    def lower_atomic_load(self, instruction: Instruction) -> str:
        """A vector is loaded as one wide integer, so that it cannot tear."""
        if len(instruction.results) == 1:
            return super().lower_atomic_load(instruction)
        _, vector, size = self.in_memory(instruction.results)
        source = f"{self.typed(instruction.operands[0])} {self.ordering(instruction)}"
        bits = self.compute(f"load atomic i{8 * size}, {source}, align {size}")
        self.unpack(instruction.results, self.compute(f"bitcast i{8 * size} {bits} to {vector}"))
        return ""

    def lower_atomic_store(self, instruction: Instruction) -> None:
        pointer, *values = instruction.operands
        if len(values) == 1:
            super().lower_atomic_store(instruction)
            return
        _, vector, size = self.in_memory(values)
        bits = self.compute(f"bitcast {vector} {self.pack(values)} to i{8 * size}")
        target = f"{self.typed(pointer)} {self.ordering(instruction)}"
        self.line(f"store atomic i{8 * size} {bits}, {target}, align {size}")

    def lower_atomic_update(self, instruction: Instruction) -> str:
        if len(instruction.operands) > 2:
            self._exchange_pair(instruction)
            return ""
        if instruction.operands[1].type in NARROW_FLOAT and instruction.attribute is not AtomicOp.EXCHANGE:
            return self._update_half(instruction)
        return super().lower_atomic_update(instruction)

    def _exchange_pair(self, instruction: Instruction) -> None:
        pointer, *pair = instruction.operands
        assert instruction.attribute is AtomicOp.EXCHANGE
        new = self.compute(f"bitcast <2 x i64> {self.pack(pair)} to i128")
        old = self.compute(
            f"atomicrmw xchg {self.typed(pointer)}, i128 {new} {self.ordering(instruction)}, align 16"
        )
        self.unpack(instruction.results, self.compute(f"bitcast i128 {old} to <2 x i64>"))

    def _update_half(self, instruction: Instruction) -> str:
        """LLVM would update 16-bit floats through library routines that a process may lack."""
        pointer, value = instruction.operands
        type_ = scalar(value)
        address, operand = self.typed(pointer), self.widen_float(type_, self.get(value))
        again, done = self.fresh(), self.fresh()
        self.line(f"br label {again}\n{again[1:]}:")
        old = self.compute(f"load atomic i16, {address} monotonic, align 2")
        wide = f"float {self.widen_float(type_, old)}"
        if instruction.attribute is AtomicOp.ADD:
            result = self.compute(f"fadd {wide}, {operand}")
        else:
            result = self.call("float", f"llvm.{instruction.attribute}imumnum.f32", wide, f"float {operand}")
        new = self.narrow_float(type_, result)
        ordering = self.ordering(instruction)
        outcome = self.compute(f"cmpxchg {address}, i16 {old}, i16 {new} {ordering} monotonic, align 2")
        swapped = self.compute(f"extractvalue {{i16, i1}} {outcome}, 1")
        self.line(f"br i1 {swapped}, label {done}, label {again}\n{done[1:]}:")
        return old

    def lower_atomic_cas(self, instruction: Instruction) -> str:
        if len(instruction.results) < 2:
            return super().lower_atomic_cas(instruction)
        pointer, *values = instruction.operands
        expected, new = (
            self.compute(f"bitcast <2 x i64> {self.pack(pair)} to i128") for pair in (values[:2], values[2:])
        )
        operands = f"{self.typed(pointer)}, i128 {expected}, i128 {new}"
        outcome = self.compute(f"cmpxchg {operands} {self.ordering(instruction)} acquire, align 16")
        old = self.compute(f"extractvalue {{i128, i1}} {outcome}, 0")
        self.unpack(instruction.results, self.compute(f"bitcast i128 {old} to <2 x i64>"))
        return ""

    def lower_memory_fence(self, instruction: Instruction) -> None:
        self.line("fence seq_cst")

    def lower_clock(self, instruction: Instruction) -> str:
        return self.call("i64", "llvm.readcyclecounter")

    def lower_call_symbol(self, instruction: Instruction) -> str:
        result = self.type(instruction.results[0].type) if instruction.results else "void"
        if instruction.symbol.startswith("llvm."):
            return self.call(result, instruction.symbol, *map(self.typed, instruction.operands))
        # Declared with no parameters, so that calls may differ in their types, as each call states its own.
        self.header[f"declare void @{instruction.symbol}() nobuiltin"] = None
        return self.invoke(result, f"@{instruction.symbol}", *map(self.typed, instruction.operands))
