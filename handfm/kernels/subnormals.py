"""Flushes subnormal numbers to zero while a kernel runs.

L2 regularization shrinks a vector that has no other gradient until it is below 1e-38. Such float32
numbers are *subnormal*, and many processors compute with them a hundred times more slowly. Each
thread has a control register that makes the processor read and write them as 0 instead.
"""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from handfm.kernels.jit import compiled

# Under emulation the machine's processor is not the one that this process is compiled for.
_TARGET = binding.get_process_triple()
_IS_X86, _IS_ARM = _TARGET.startswith("x86_64"), _TARGET.startswith(("aarch64", "arm64"))
_FLUSH = 0x8040 if _IS_X86 else 1 << 24  # "flush to zero" and "denormals are zero"


class FlushToZero:
    """A context in which subnormals are 0. On exit, the thread's previous mode is restored."""

    def __enter__(self) -> None:
        self._before = _swap_mode(_FLUSH)

    def __exit__(self, *error: Any) -> None:
        _swap_mode(self._before)


@compiled
def _swap_mode(bits: int) -> int:
    """Set the flush-to-zero bits of the control register, and return their previous values."""
    return _swap(bits)


@intrinsic
def _swap(typing: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def call(name: str, result: Any, *values: Any) -> Any:
            kind = ir.FunctionType(result, [value.type for value in values])
            return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)

        word, void = args[0].type, ir.VoidType()
        if _IS_X86:  # its register is read and written through memory
            slot = cgutils.alloca_once_value(builder, word(0))
            address = builder.bitcast(slot, cgutils.voidptr_t)
            call("llvm.x86.sse.stmxcsr", void, address)
            mode = builder.load(slot)
        else:
            mode = call("llvm.aarch64.get.fpcr", word) if _IS_ARM else word(0)
        wanted = builder.or_(builder.and_(mode, word(~_FLUSH)), args[0])
        if _IS_X86:
            builder.store(wanted, slot)
            call("llvm.x86.sse.ldmxcsr", void, address)
        elif _IS_ARM:
            call("llvm.aarch64.set.fpcr", void, wanted)
        return builder.and_(mode, word(_FLUSH))

    return types.int64(types.int64), generate
