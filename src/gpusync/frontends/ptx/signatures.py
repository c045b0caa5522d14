"""What a kernel's header asks of a launch (PTX ISA 11.2.1, 11.4 and 11.7)."""

from __future__ import annotations

import math

from gpusync.frontends.module import Parameter, Signature, Sizes
from gpusync.frontends.ptx.symbols import Symbols, reading
from gpusync.frontends.ptx.variables import layout
from gpusync.frontends.refusals import Malformed, Unsupported
from gpusync.ir.program import align

MOST_PARAMETER_BYTES = 32764


def signature(symbols: Symbols, kernel: str) -> Signature:
    header, parameters, end = symbols.header(kernel), [], 0
    with reading(symbols.index, symbols.index.functions[kernel].header.line):
        for declaration in header.parameters:
            try:
                found = layout(declaration)
            except Unsupported as error:
                raise Malformed(f"{error} is not modelled") from None
            offset = align(end, found.alignment)
            parameters.append(
                Parameter(
                    declaration.name, found.type.name, offset, found.size, bool(found.shape), found.alignment
                )
            )
            end = offset + found.size
        if end > MOST_PARAMETER_BYTES:
            raise Malformed(f"the parameters take {end} bytes, and a kernel may have {MOST_PARAMETER_BYTES}")
        if "blocksareclusters" in header.tuning:
            raise Malformed(".blocksareclusters is not modelled")
    most, block, cluster = (
        _sizes(header.tuning.get(name)) for name in ("maxntid", "reqntid", "reqnctapercluster")
    )
    return Signature(tuple(parameters), end, math.prod(most) if most else None, block, cluster)


def _sizes(given: tuple[int, ...] | None) -> Sizes | None:
    x, y, z, *_ = *(given or ()), 1, 1, 1
    return (x, y, z) if given else None
