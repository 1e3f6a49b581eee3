"""How every compiled function in the package is compiled. Importing this imports Numba."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from llvmlite import ir
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _ShortLoops(JITCodeLibrary):
    """Tells LLVM to unroll a loop only if its length is a constant.

    The loops over a row's entries are short, so unrolling them costs time to compile and to run.
    """

    def add_ir_module(self, module: ir.Module) -> None:
        hints = module.add_metadata([module.add_metadata(["llvm.loop.unroll.runtime.disable"])])
        hints.operands = (hints, *hints.operands)  # LLVM requires the list to begin with itself
        for block in (block for function in module.functions for block in function.blocks):
            block.terminator.set_metadata("llvm.loop", hints)
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        """Skip Numba's first round of optimization, all of which the last round repeats."""


class _Compiler(Compiler):
    def __init__(self, typing: Any, target: Any, _: None, *rest: Any) -> None:
        library = _ShortLoops(target.codegen(), "handfm")
        library.enable_object_caching()
        super().__init__(typing, target, library, *rest)


_OPTIONS = {
    "nogil": True,  # plain Python threads can run kernels side by side, even after a fork
    "error_model": "numpy",  # a division by zero gives inf, so no test guards each division
    "_nrt": False,  # kernels allocate nothing, so they need not count references to their arrays
    "no_cfunc_wrapper": True,  # nothing calls a kernel from C
    "pipeline_class": _Compiler,
}
INLINED = _OPTIONS | {"forceinline": True, "no_cpython_wrapper": True}


def _digest_of_sources() -> str:
    """Hash every file that can change the machine code. The kernels import only from `data`."""
    package = Path(__file__).parents[1]
    sources = sorted([*package.glob("kernels/*.py"), *package.glob("data/*.py")])
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, sources)))
    digest.update(repr(vars(numba.config)["BOUNDSCHECK"]).encode())
    return digest.hexdigest()[:16]


_DIGEST = _digest_of_sources()


class _Cache(FunctionCache):
    """Numba's cache on disk. It only saves time, so a cache that fails must not stop anything.

    Numba notices an edit to a kernel's own file, but not one to a function that the kernel calls.
    The files are therefore named after all the sources, and an upgrade never finds the old ones.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        name, stamp = f"{self._impl.filename_base}-{_DIGEST}", self._impl.locator.get_source_stamp()
        self._cache_file = IndexDataCacheFile(self.cache_path, name, stamp)

    def load_overload(self, *args: Any) -> Any:
        try:
            # Numba's own method first imports its whole compiler, which a kernel does not need.
            return self._load_overload(*args)
        except Exception:  # a damaged file can make pickle or LLVM raise any error
            with suppress(OSError):
                self.flush()

    def save_overload(self, *args: Any) -> None:
        with suppress(Exception):
            super().save_overload(*args)


def compiled(function: Callable[..., Any]) -> Any:
    """Compile on first call, and keep the machine code on disk wherever that is possible."""
    kernel = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # nowhere is writable, so each process compiles for itself
        kernel._cache = _Cache(function)
    return kernel


class EntryPoints(dict[Any, Callable[..., Any]]):
    """Calls kernels whose argument types never change, without inferring those types again."""

    def __call__(self, kernel: Any, *args: Any) -> Any:
        if kernel not in self:
            types = tuple(map(numba.typeof, args))
            kernel.compile(types)
            if types not in kernel.overloads:  # two processes wrote to the cache at once
                kernel.recompile()
                kernel.compile(types)
            self[kernel] = kernel.overloads[types].entry_point
        return self[kernel](*args)


def inlined(function: Callable[..., Any]) -> Any:
    """A part of a compiled function. It is pasted into its callers, so a call costs nothing."""
    return numba.njit(**INLINED)(function)


def reordered(function: Callable[..., Any]) -> Any:
    """An inlined function that may add in any order, which lets a sum over a loop be vectorised."""
    return numba.njit(fastmath={"reassoc", "contract"}, **INLINED)(function)
