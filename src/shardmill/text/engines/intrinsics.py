"""Processor operations that numba does not offer. Positions are in bytes, and only NUMBA_BOUNDSCHECK checks them.

numba notices an edit only in a kernel's own file: after changing this one, delete `__pycache__`.
"""

from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

# The most that one operation reads or writes. An array needs this much room past its last position.
STRIDE = 32

_I8, _I32, _I64, _I128 = (ir.IntType(bits) for bits in (8, 32, 64, 128))
_BLOCK = ir.VectorType(_I8, STRIDE)


def _operation(typing: Callable[..., Any]) -> Callable[..., int]:
    return cast(Callable[..., int], intrinsic(typing))


def _pointer(context: Any, builder: Any, array_type: Any, array: Any, position: Any, to: Any) -> Any:
    start = builder.bitcast(context.make_array(array_type)(context, builder, array).data, _I8.as_pointer())
    return builder.bitcast(builder.gep(start, [position]), to.as_pointer())


def _access(context: Any, builder: Any, array_type: Any, array: Any, position: Any, to: Any) -> Any:
    """A pointer that will be read or written through."""
    if context.enable_boundscheck:
        parts = context.make_array(array_type)(context, builder, array)
        size = builder.mul(parts.nitems, parts.itemsize)
        for byte in position, builder.add(position, _I64(context.get_abi_sizeof(to) - 1)):
            cgutils.do_boundscheck(context, builder, byte, size)
    return _pointer(context, builder, array_type, array, position, to)


@_operation
def load(_: Any, array: Any, position: Any, count: Any) -> Any:
    """The first `count` bytes at a position, at most 8, as an integer. Reads 8 whatever the count."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = builder.load(_access(context, builder, array, args[0], args[1], _I64), align=1)
        mask = builder.sub(builder.shl(_I64(1), builder.shl(args[2], _I64(3))), _I64(1))
        mask = builder.select(builder.icmp_signed(">=", args[2], _I64(8)), _I64(-1), mask)
        mask = builder.select(builder.icmp_signed("<", args[2], _I64(0)), _I64(0), mask)
        return builder.and_(value, mask)

    return types.int64(array, types.int64, types.int64), generate


@_operation
def copy_block(_: Any, target: Any, target_position: Any, source: Any, source_position: Any) -> Any:
    """Copy `STRIDE` bytes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        block = builder.load(_access(context, builder, source, args[2], args[3], _BLOCK), align=1)
        builder.store(block, _access(context, builder, target, args[0], args[1], _BLOCK), align=1)

    return types.void(target, types.int64, source, types.int64), generate


@_operation
def distance_to_space(_: Any, array: Any, position: Any, other: Any) -> Any:
    """How far the next space or `other` byte is, or `STRIDE` if it is no nearer than that."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        block = builder.load(_access(context, builder, array, args[0], args[1], _BLOCK), align=1)
        spaces = builder.icmp_unsigned("==", block, _BLOCK([ord(" ")] * STRIDE))
        one = builder.insert_element(_BLOCK(None), builder.trunc(args[2], _I8), _I32(0))
        others = builder.shuffle_vector(one, one, ir.VectorType(_I32, STRIDE)(None))
        spaces = builder.or_(spaces, builder.icmp_unsigned("==", block, others))
        return builder.zext(builder.cttz(builder.bitcast(spaces, _I32), cgutils.false_bit), _I64)

    return types.int64(array, types.int64, types.int64), generate


@_operation
def prefetch(_: Any, array: Any, position: Any) -> Any:
    """Start loading a cache line. Any position is safe."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [_I8.as_pointer(), _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        address = _pointer(context, builder, array, args[0], args[1], _I8)
        builder.call(function, [address, _I32(0), _I32(3), _I32(1)])

    return types.void(array, types.int64), generate


@_operation
def mix(_: Any, left: Any, right: Any) -> Any:
    """A hash step: the two halves of the 128-bit product, xored."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        product = builder.mul(builder.zext(args[0], _I128), builder.zext(args[1], _I128))
        return builder.trunc(builder.xor(product, builder.lshr(product, _I128(64))), _I64)

    return types.int64(types.int64, types.int64), generate
