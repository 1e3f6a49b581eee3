"""The models of `handfm.reference` again, compiled with Numba. This is not a stable API.

File names, symbols and equation ids match the reference. `fm`, `ffm` and `afm` each define
`arguments`, `workspace` (the scratch arrays), `forward`, `predict` and `train`.

Kernels do not validate or allocate. They rely on the guarantees of `Rows` (indices in range, no
zeros, each row sorted by field) and on arrays that the layout helpers below have aligned.
"""

import numba

from handfm.data.layout import aligned_copy, as_lines, fill_padding, side_by_side

__all__ = ["aligned_copy", "as_lines", "fill_padding", "side_by_side"]

if numba.config.DISABLE_JIT:  # the vector types exist only in machine code
    raise ImportError("NUMBA_DISABLE_JIT is set, and the kernels run only when compiled")
