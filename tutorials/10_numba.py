# %% [markdown]
# # 10. From NumPy to Numba (optional)
#
# **Two programs compute the same formula. Why can one be much faster than the other?**
#
# This lesson is about how computers run numerical code. It has no new maths, and no later lesson or
# assignment depends on it.
#
# The library trains by [stochastic gradient descent](../docs/glossary.md#sgd) (SGD), one row at a
# time. NumPy is not well suited to this. Each NumPy call has a fixed overhead, which is small only
# in comparison with the work on a large array. So the library trains with
# [kernels](../docs/glossary.md#kernel), which are plain loops that Numba compiles to machine code.
#
# In this lesson, we build the kernel for [FFM](../docs/glossary.md#ffm), one optimization at a
# time. We check that each version learns the same parameters as the NumPy reference, and we measure
# its running time. The times depend on your processor, and on what else it is running.

# %%
import math
import time

import numba
import numpy as np

from handfm import Rows, gradcheck
from handfm.course import diagrams
from handfm.course.lesson import begin, check_exercise, figure, finish, show_figure
from handfm.kernels import aligned_copy, as_lines, driver, fill_padding, side_by_side
from handfm.kernels.primitives import Vectors, prefetch, sqrt, total, zero
from handfm.reference import ffm, losses, optimizers, pad
from handfm.reference.training import Rule, train_row

begin("10_numba")

# %% [markdown]
# ## The benchmark
#
# A processor computes much faster than its main memory can supply data. So it keeps recently used
# data in a **CPU cache**, which is a small and fast memory of typically a few megabytes to a few
# tens of megabytes. (This is unrelated to the `cache` that `forward` returns.) Reading data that is
# not in the cache is called a **cache miss**. A small model fits in the cache, so its timings would
# hide the cost of cache misses. We therefore use a large model.
#
# Our synthetic data resembles the logs that are used to predict
# [click-through rates](../docs/glossary.md#click-through-rate). There are 39
# [fields](../docs/glossary.md#field), each with 4,000 [features](../docs/glossary.md#feature). A
# row has one [entry](../docs/glossary.md#entry) in each field, so entry $a$ is in field $a$. As in
# real logs, a few features are very frequent and most are rare. The probability of a feature is
# roughly inversely proportional to its rank by frequency, which is known as **Zipf's law**.
#
# We use $k = 4$, the [logistic loss](../docs/glossary.md#log-loss),
# [AdaGrad](../docs/glossary.md#adagrad) and 32-bit floats (float32). The labels are random, because
# we measure only speed. To keep our loops short, we leave out the linear term and
# [L2 regularization](../docs/glossary.md#l2-regularization).

# %%
rng = np.random.default_rng(0)
n_rows, F, levels, k = 10_000, 39, 4_000, 4
D = F * levels
RATE = np.float32(0.1)  # the learning rate

zipf = 1 / np.arange(1, levels + 1) ** 1.1
j = rng.choice(levels, (n_rows, F), p=zipf / zipf.sum()) + levels * np.arange(F)  # (rows, F)
x = rng.uniform(0.5, 1.5, (n_rows, F)).astype(np.float32)  # values of 1 would hide a missing x
y = rng.choice([-1.0, 1.0], n_rows)
rows = Rows(F * np.arange(n_rows + 1), j.ravel(), x.ravel(), np.arange(j.size) % F, n_features=D)
V_initial = (rng.random((D, F, k), np.float32) - 0.5) / 10

working_set = 2 * len(np.unique(j)) * V_initial[0].nbytes  # the bytes of V and G that are used
assert round(V_initial.nbytes / 1e6) == 97 and working_set > 70e6
print(f"V and AdaGrad's G take {V_initial.nbytes / 1e6:.0f} MB each.")
print(f"One epoch uses {working_set / 1e6:.0f} MB of them.")

# %% [markdown]
# Each version will be a function `train(V, G, n)`, which makes one update for each of the first `n`
# rows. The function `benchmark` first checks that ten updates change $V$ in the same way as the
# reference does. This first call also makes Numba compile the code, so the timings exclude the
# compilation. It then reports the shortest of three timings. Its argument `allocate` creates $V$
# and $G$, so that later steps can change their layout in memory.


# %%
def params_and_rule(V, G):
    """Return the parameters and the update rule in the form that the library needs."""
    params = {"w0": np.zeros(()), "w": np.zeros(D, np.float32), "V": V}
    state = {"w0": (np.ones(()),), "w": (np.ones(D, np.float32),), "V": (G,)}
    # Each update is multiplied by its parameter's unit, so a unit of 0 keeps w0 and w at 0.
    table = np.tile(np.float32([0, 1, 0, 0]), (D, 1))  # each feature's two units and two penalties
    unit = {"w0": np.zeros(()), "w": table[:, 0], "V": table[:, 1]}
    l2 = {"w0": np.zeros(()), "w": table[:, 2], "V": table[:, 3]}
    return params, Rule(optimizers.adagrad, RATE, state, l2, unit)


def reference(V, G, n):
    params, rule = params_and_rule(V, G)
    for i in range(n):
        train_row(ffm, losses.logistic, params, rule, i + 1, pad(rows[i : i + 1]), y[i : i + 1])


def change_after_ten_rows(train, V, G):
    train(V, G, 10)
    return V[j[:10]] - V_initial[j[:10]]


expected_change = change_after_ten_rows(reference, V_initial.copy(), np.ones_like(V_initial))
times = {}


def allocate_plain():
    return np.empty_like(V_initial), np.empty_like(V_initial)


def benchmark(name, train, n=n_rows, allocate=allocate_plain):
    V, G = allocate()
    V[...], G[...] = V_initial, 1
    error = gradcheck.relative_error(change_after_ten_rows(train, V, G), expected_change)
    assert error < 1e-4
    seconds = []
    for _ in range(3):
        V[...], G[...] = V_initial, 1  # so that each timing does the same work
        start = time.perf_counter()
        train(V, G, n)
        seconds.append(time.perf_counter() - start)
    times[name] = 1e6 * min(seconds) / n
    print(f"{name}: {times[name]:,.1f} µs per row")
    if train is not reference:
        print(f"Relative error: {error:.0e}")


benchmark("NumPy reference", reference, n=100)

# %% [markdown]
# ## Step 1: plain Python loops
#
# We write FFM.1 and its [gradient](../docs/glossary.md#gradient) as loops over pairs, as in
# lesson 7, and add an inner loop over the $k$ factors. With one entry in each field, each
# [embedding](../docs/glossary.md#embedding) occurs in at most one pair. So we can update a pair's
# two embeddings immediately, provided that we compute both gradients before we change either one.


# %%
def pair_loop(V, G, j, x, y):
    _, F, k = V.shape
    for i in range(len(y)):
        score = np.float32(0)
        for a in range(F):
            for b in range(a + 1, F):
                j_a, j_b, values = j[i, a], j[i, b], x[i, a] * x[i, b]
                for c in range(k):
                    score += V[j_a, b, c] * V[j_b, a, c] * values  # FFM.1
        d_score = np.float32(-y[i] / (1 + math.exp(y[i] * score)))  # LOSS.2
        for a in range(F):
            for b in range(a + 1, F):
                j_a, j_b, scale = j[i, a], j[i, b], d_score * x[i, a] * x[i, b]
                for c in range(k):
                    d_a, d_b = scale * V[j_b, a, c], scale * V[j_a, b, c]
                    G[j_a, b, c] += d_a * d_a  # OPT.3
                    G[j_b, a, c] += d_b * d_b
                    V[j_a, b, c] -= RATE * d_a / np.sqrt(G[j_a, b, c])  # OPT.4
                    V[j_b, a, c] -= RATE * d_b / np.sqrt(G[j_b, a, c])


benchmark("1. Python loops", lambda V, G, n: pair_loop(V, G, j, x, y[:n]), n=10)

# %% [markdown]
# ## Step 2: JIT compilation
#
# For every multiplication and every array access, the Python interpreter checks the types of the
# operands and creates a new object for the result. `numba.njit` checks the types once, at the first
# call, and compiles the function to machine code for those types. Compiling a function while the
# program runs is called **just-in-time (JIT) compilation**. We do not change the function itself.
#
# We set two compiler options. With `error_model="numpy"`, a division by 0 gives infinity or NaN
# instead of raising an exception, so the compiled code need not test each divisor. The `fastmath`
# flags allow faster instructions, whose results may differ in the last digits.
#
# Compiled code does no **bounds checking**. An index that is out of range reads or overwrites
# unrelated memory, often without any error message. This is one reason to check every version.

# %%
options = {"error_model": "numpy", "fastmath": {"contract", "arcp", "afn", "nsz"}}
compiled = numba.njit(**options)

compiled_loop = compiled(pair_loop)
benchmark("2. JIT compilation", lambda V, G, n: compiled_loop(V, G, j, x, y[:n]))

# %% [markdown]
# ## Step 3: spatial locality
#
# NumPy stores an array in **row-major order**, in which elements that differ only in their last
# index are neighbours in memory. So the slice `V[j]`, which holds all embeddings of one feature, is
# $39 \cdot 4 = 156$ contiguous numbers. Reading neighbouring addresses is much faster than reading
# scattered ones. Code that mostly reads neighbouring addresses has good
# [spatial locality](../docs/glossary.md#spatial-locality).
#
# As $b$ increases, `V[j_a, b]` moves through one slice in order. But `V[j_b, a]` is in a different
# slice for each $b$, and uses only four of its numbers. The pair loop makes these scattered
# accesses to $V$ in the forward pass, and to both $V$ and $G$ in the update.
#
# Lesson 7's field sums avoid this. We read each entry's slice once, in order, and store it in the
# table $S$, which is small enough to stay in the cache. Entry $a$ writes $u_a[f]$ to `S[f, a]` for
# every field $f$. Then `S[a]` holds the vectors that multiply entry $a$'s embeddings, in the same
# order as `V[j_a]`. With three fields, $S$ is
#
# | S[f, a] | a = 0 | a = 1 | a = 2 |
# |---------|-------|-------|-------|
# | f = 0   | 0     | u₁[0] | u₂[0] |
# | f = 1   | u₀[1] | 0     | u₂[1] |
# | f = 2   | u₀[2] | u₁[2] | 0     |
#
# The entries are counted from 0 here, as in the code. We set the diagonal to 0, because there is no
# other entry in an entry's own field (FFM.4). The term of a pair, $\langle u_a[b], u_b[a] \rangle$,
# is then $\langle S[b, a], S[a, b] \rangle$. By FFM.6, the gradient of the whole slice `V[j_a]` is
# one number times `S[a]`, so its update is a single loop over 156 contiguous numbers.
#
# Such a loop has a second advantage. A processor has
# [single instruction, multiple data](../docs/glossary.md#simd) (SIMD) instructions, which apply one
# operation to 4, 8 or 16 neighbouring float32 numbers at once. A compiler can often use them for a
# simple loop without our help, which is called **auto-vectorization**.


# %%
@compiled
def field_sums_loop(V, G, S, j, x, y):
    D, F, k = V.shape
    V_flat, G_flat, S_flat = V.reshape(D, F * k), G.reshape(D, F * k), S.reshape(F, F * k)  # views
    for i in range(len(y)):
        for a in range(F):
            j_a, x_a = j[i, a], x[i, a]
            for f in range(F):
                for c in range(k):
                    S[f, a, c] = x_a * V[j_a, f, c]  # FFM.2 FFM.3
            for c in range(k):
                S[a, a, c] = 0  # FFM.4
        score = np.float32(0)
        for a in range(F):
            for b in range(a):
                for c in range(k):
                    score += S[a, b, c] * S[b, a, c]  # FFM.5, with each pair once
        d_score = np.float32(-y[i] / (1 + math.exp(y[i] * score)))
        for a in range(F):
            j_a, scale = j[i, a], d_score * x[i, a]
            for index in range(F * k):
                d_V = scale * S_flat[a, index]  # FFM.6
                G_flat[j_a, index] += d_V * d_V
                V_flat[j_a, index] -= RATE * d_V / np.sqrt(G_flat[j_a, index])


S = np.zeros((F, F, k), np.float32)  # allocated once, and reused for every row
benchmark("3. Spatial locality", lambda V, G, n: field_sums_loop(V, G, S, j, x, y[:n]))

# %% [markdown]
# On its own, this step may gain nothing, or even lose time. Steps 4 to 8 depend on its layout.
#
# ## Step 4: explicit SIMD
#
# The loops over `c` always have four iterations. The compiler does not know this, because the type
# of an array does not include its shape. So it generates a loop that works for any length, with a
# counter and a test, although one SIMD instruction could handle all four numbers.
#
# The library's class `Vectors` wraps an array, and makes the length of its last axis a
# **compile-time constant**. In compiled code, `V[j, f]` is then one SIMD vector of $k$ numbers, and
# `+` or `*` acts on all of them at once. Numba compiles the function again for each new $k$. The
# function `zero` creates a vector of zeros, and `total` sums the elements of a vector.
#
# This version needs no loops over `c`, so it is closer to the formulas. We divide it into three
# helper functions, which later steps reuse. The helpers are **inlined**, which means that the
# compiler copies their code into the caller, so that a call has no cost.
#
# The update works through a feature's slice in chunks, and each chunk is one SIMD vector. The names
# that end in `_chunks` are views of $V$, $G$ and $S$ in these chunks. In this step, a chunk is one
# embedding, so the views are the same as the arrays. Step 5 will make the chunks longer.

# %%
inlined = numba.njit(forceinline=True, **options)


@inlined
def fill_column(V, S, a, j_a, x_a, F):
    for f in range(F):
        S[f, a] = x_a * V[j_a, f]  # FFM.2 FFM.3
    S[a, a] = zero(S)  # FFM.4


@inlined
def loss_derivative(S, y, F):
    interactions = zero(S)  # (k,)
    for a in range(F):
        partial_sum = zero(S)  # independent sums let the processor overlap their additions
        for b in range(a):
            partial_sum += S[a, b] * S[b, a]  # FFM.5
        interactions += partial_sum
    return np.float32(-y / (1 + math.exp(y * total(interactions))))


@inlined
def update_chunk(V_chunks, G_chunks, S_chunks, chunk, a, j_a, scale):
    d_V = scale * S_chunks[a, chunk]  # FFM.6
    G = G_chunks[j_a, chunk] + d_V * d_V
    G_chunks[j_a, chunk] = G
    V_chunks[j_a, chunk] -= RATE * d_V / sqrt(G)


@compiled
def simd_loop(V, S, V_chunks, G_chunks, S_chunks, n_chunks, j, x, y):
    F = j.shape[1]
    for i in range(len(y)):
        for a in range(F):
            fill_column(V, S, a, j[i, a], x[i, a], F)
        d_score = loss_derivative(S, y[i], F)
        for a in range(F):
            for chunk in range(n_chunks):
                update_chunk(V_chunks, G_chunks, S_chunks, chunk, a, j[i, a], d_score * x[i, a])


def train_with_simd(V, G, n):
    simd_loop(*map(Vectors, (V, S, V, G, S)), F, j, x, y[:n])


benchmark("4. Explicit SIMD", train_with_simd)

# %% [markdown]
# ## Step 5: alignment to cache lines
#
# That update handles four numbers at a time, but some processors can handle 16. Data also moves
# between memory and the cache in fixed blocks, which are called
# [cache lines](../docs/glossary.md#cache-line). A cache line is usually 64 bytes long, so it holds
# 16 float32 numbers. Our slice of 156 numbers is 9.75 lines long. So most slices begin in the
# middle of a line, and half of them extend over 11 lines.
#
# We **pad** each slice with unused numbers, to a length of 160. We also **align** it, which means
# that it begins at the start of a cache line. A slice then occupies exactly ten lines, and its
# update consists of ten chunks of 16 numbers. (This is unrelated to the padding of rows in lesson
# 1.) The padding has a gradient of 0, and it needs less than 3% more memory. The function
# `aligned_copy` creates this layout, while the array keeps its shape (D, F, k). The function
# `as_lines` returns a view of the same memory, in which each chunk is one cache line. The loop does
# not change.
#
# In the diagram, addresses increase from left to right. The small rectangles are cache lines, and
# the narrow black rectangles are the padding. Step 8 explains the third layout.

# %%
fig, ax = figure(height=3.4)
diagrams.memory_layout(ax)
show_figure(
    fig,
    "memory_layout",
    "Three memory layouts, each drawn above its cache lines. Without padding, V[1] begins inside a "
    "line and extends over 11 lines. With padding, it fills exactly 10. In the third layout, G[0] "
    "lies between V[0] and V[1].",
)

# %%
S_aligned = aligned_copy(S)


def train_on_cache_lines(loop):
    """Return a training function that runs `loop` with one cache line as each chunk."""

    def train(V, G, n):
        views = as_lines(V), as_lines(G), as_lines(S_aligned)
        loop(*map(Vectors, (V, S_aligned, *views)), views[0].shape[1], j, x, y[:n])

    return train


def allocate_aligned():
    V, G = aligned_copy(V_initial), aligned_copy(V_initial)
    fill_padding(G, 1)  # if G were 0, the update of the padding would be 0 / √0
    return V, G


line_of_element = np.arange(4 * F * k).reshape(4, F * k) // 16  # four slices without padding
assert [len(set(lines)) for lines in line_of_element] == [10, 11, 11, 10]
assert as_lines(S_aligned).shape == (F, 10, 16) and S_aligned.ctypes.data % 64 == 0
benchmark("5. Alignment", train_on_cache_lines(simd_loop), allocate=allocate_aligned)

# %% [markdown]
# ## Step 6: prefetching
#
# The slice of a rare feature is usually not in the cache. The time that the processor waits for it,
# which is called the memory **latency**, can be as long as hundreds of additions. The processor
# cannot predict which feature comes next, but our program can, because it can read the next row.
#
# A **prefetch** instruction requests a cache line without waiting for it, so the transfer overlaps
# with other computation. It is only a hint to the processor, and it changes no result. Numba has no
# prefetch function, so the library defines one. `prefetch(V, j)` requests all ten lines of `V[j]`.
#
# At the beginning of a row, we know that we will soon need this row's slices of $G$, for the
# update, and the next row's slices of $V$. The simplest approach is to prefetch them all at once.


# %%
@compiled
def burst_prefetch_loop(V, S, V_chunks, G_chunks, S_chunks, n_chunks, j, x, y):
    F = j.shape[1]
    for i in range(len(y)):
        next_row = min(i + 1, len(y) - 1)
        for a in range(F):
            prefetch(G_chunks, j[i, a])
            prefetch(V_chunks, j[next_row, a])
        for a in range(F):
            fill_column(V, S, a, j[i, a], x[i, a], F)
        d_score = loss_derivative(S, y[i], F)
        for a in range(F):
            for chunk in range(n_chunks):
                update_chunk(V_chunks, G_chunks, S_chunks, chunk, a, j[i, a], d_score * x[i, a])


benchmark("6. Prefetching", train_on_cache_lines(burst_prefetch_loop), allocate=allocate_aligned)

# %% [markdown]
# ## Step 7: prefetch scheduling
#
# Step 6 makes $2 \cdot 39 \cdot 10 = 780$ requests at once, but a processor core can have only a
# few dozen memory requests in progress. The other requests may have to wait, and they can delay the
# arithmetic that follows them. So we spread the requests over the inner loop of the update. For
# each line that it updates, the loop prefetches one line of $V$ for the next row. It also
# prefetches one line of $G$ for the entry two positions ahead. How far ahead a loop prefetches is
# called the **prefetch distance**. `prefetch(V_chunks, (j, chunk))` requests a single line.
#
# The first line of a slice often has an extra cost. Memory is divided into **pages**, commonly of
# 4,096 bytes, and the processor must look up where each page is stored. It keeps recent results in
# the **translation lookaside buffer** (TLB), but the page of a rare feature is unlikely to be
# there. So we prefetch the first line of each slice even earlier, two rows ahead.


# %%
@compiled
def scheduled_prefetch_loop(V, S, V_chunks, G_chunks, S_chunks, n_chunks, j, x, y):
    F, last = j.shape[1], len(y) - 1
    for i in range(len(y)):
        for feature in j[min(i + 2, last)]:
            prefetch(V_chunks, (feature, 0))
            prefetch(G_chunks, (feature, 0))
        for a in range(F):
            fill_column(V, S, a, j[i, a], x[i, a], F)
        d_score = loss_derivative(S, y[i], F)
        for a in range(F):
            j_a, j_next_row, j_ahead = j[i, a], j[min(i + 1, last), a], j[i, min(a + 2, F - 1)]
            for chunk in range(n_chunks):
                prefetch(V_chunks, (j_next_row, chunk))
                prefetch(G_chunks, (j_ahead, chunk))
                update_chunk(V_chunks, G_chunks, S_chunks, chunk, a, j_a, d_score * x[i, a])


train_with_scheduling = train_on_cache_lines(scheduled_prefetch_loop)
benchmark("7. Scheduling", train_with_scheduling, allocate=allocate_aligned)

# %% [markdown]
# ## Step 8: an interleaved layout
#
# The update always uses a feature's slices of $V$ and $G$ together. But they are in two separate
# arrays of about 100 MB each, so the processor must look up at least two pages. We can improve the
# spatial locality by **interleaving** the arrays, so that their slices alternate in memory: first
# `V[0]`, then `G[0]`, then `V[1]`, and so on. A feature's two slices are then usually on one page.
# The function `side_by_side` creates this layout. The arrays are indexed as before, so the loop
# does not change.


# %%
def allocate_interleaved():
    V, G = side_by_side(2, V_initial.shape, np.float32)
    fill_padding(G, 1)
    return V, G


V, G = allocate_interleaved()
assert G[0].ctypes.data - V[0].ctypes.data == V[1].ctypes.data - G[0].ctypes.data == 640  # bytes
benchmark("8. Interleaving", train_with_scheduling, allocate=allocate_interleaved)

# %% [markdown]
# ## The library's kernel
#
# The library's kernel uses the techniques of step 8, but it accepts any row, including one with
# missing fields or with several entries in a field. With as many fields as ours, it also does
# without $S$, which no longer fits in the fastest cache beside $V$ and $G$. It goes back to the
# loop over pairs, and takes 4 × 4 pairs at once, so that it still uses whole cache lines. The
# manual explains [how it handles each kind of row](../docs/inside-fit.md#the-ffm-kernel).
#
# We run it on the same benchmark. It does more work than our loops, because it computes the linear
# term and the L2 penalty even when they are 0. The class `Trainer` wraps the arrays in `Vectors`,
# and calls the kernel.


# %%
def library_kernel(V, G, n):
    params, rule = params_and_rule(V, G)
    trainer = driver.Trainer("ffm", params, np.ones(D, bool), "adagrad", rule, "logistic", F)
    examples, order = (rows, y, np.ones(n_rows)), np.arange(n)
    trainer.run(examples, order, masks=None, steps_done=0)


benchmark("Library kernel", library_kernel, allocate=allocate_interleaved)

# %% [markdown]
# ## Comparing the versions
#
# The **speedup** in this table is the time of the previous line divided by the time of this line.
# A speedup below 1 means that this version was slower than the previous one.

# %%
print(f"{'Version':19} {'µs/row':>8} {'speedup':>7}")
previous = None
for name, microseconds in times.items():
    speedup = f"{previous / microseconds:7.2f}" if previous else ""
    print(f"{name:19} {microseconds:8.1f} {speedup}")
    previous = microseconds

# %%
fig, ax = figure(height=3.2)
fig.set_figwidth(5.5)
compiled_times = dict(list(times.items())[2:])  # without the reference and the Python loops
colours = ["C0"] * (len(compiled_times) - 1) + ["C2"]
bars = ax.barh(list(compiled_times), list(compiled_times.values()), color=colours)
ax.bar_label(bars, fmt="%.1f", padding=3)
ax.invert_yaxis()
ax.margins(x=0.12)
ax.set(title="The compiled versions in this run", xlabel="microseconds per row (lower is better)")
show_figure(
    fig,
    "timings",
    "A bar chart of the time per row of each compiled version, from step 2 to the library's "
    "kernel.",
)

# %% [markdown]
# The effect of each step depends on the processor, in particular on the size of its cache and the
# width of its SIMD instructions. On some machines, a step gains nothing or even loses time, but
# makes a later step possible. So you should measure on data of a realistic size, and check the
# result after every change.
#
# Every version does $O(n^2 k)$ work for a row. The optimizations change only the constant factor.
# Step 2 removes the interpreter. Steps 3 to 8 change where the numbers are stored, how many are
# processed at once, and when they are loaded.
#
# ## Parallel training with Hogwild
#
# With `n_jobs=2`, two threads run this kernel on different rows, and update the same $V$ without
# locks. This method is called [Hogwild](../docs/glossary.md#hogwild). One thread occasionally
# overwrites an update of the other, which is a **race condition**. Recht and others (2011) showed
# that SGD still converges on convex problems, if the updates are sparse enough that such collisions
# are rare.
#
# Sharing also costs time. Each core has a cache of its own, and a **cache coherence** protocol
# keeps these caches consistent. Before a core writes to a cache line, the other cores must give up
# their copies of it. So a line that two cores keep writing moves back and forth between them, and
# both must wait. This is called **true sharing** if they write the same number, and
# [false sharing](../docs/glossary.md#false-sharing) if they write different numbers that lie in the
# same line.
#
# Step 5 prevents false sharing in $V$, because no line holds numbers of two features. But true
# sharing remains, because both threads keep updating the most frequent features. We count how many
# entries belong to the 20 most frequent features of each field.

# %%
frequent_share = np.mean(j % levels < 20)

assert 0.45 < frequent_share < 0.55
print(f"Share of the features: {20 / levels:.1%}")
print(f"Share of the entries:  {frequent_share:.0%}")

# %% [markdown]
# These few features account for about half of all updates. So the library gives each thread a
# private copy of the most frequent features and of the bias, and averages the copies at intervals.
# The rare features remain shared. The manual's [speed page](../docs/benchmarks/speed.md) reports
# the measured effect of a second thread, and compares the library with others.
#
# ## Exercises
#
# **The offset of an element.** `V` has the shape (D, F, k), and each feature's slice is padded to a
# multiple of 16 numbers, as in step 5. How many numbers, including padding, are stored before
# `V[j, f, c]`?


# %%
def offset(j, f, c, F, k):
    return ...


check_exercise(offset)

# %% [markdown]
# **Counting cache lines.** Cache lines begin at the addresses 0, 64, 128 and so on. A slice is
# `size` bytes long, and its first byte has the address `first`. How many cache lines hold a part of
# it? Try our slice of 624 bytes at the addresses 0 and 624.


# %%
def count_cache_lines(first, size):
    return ...


check_exercise(count_cache_lines)

# %% [markdown]
# **An FM kernel.** Return the interaction term of an
# [FM](../docs/glossary.md#factorization-machine) for one row, in $O(nk)$ time, by FM.4. The check
# compiles your function with Numba. Write a single function that uses loops and scalar variables,
# and allocates no array. This is possible if the loop over the factors is the outer loop.


# %%
def fm_kernel(V, j, x):
    return ...


check_exercise(fm_kernel)

# %% [markdown]
# ## Recap
#
# - JIT compilation removes the interpreter's overhead from loops over single numbers.
# - A model that does not fit in the CPU cache spends much of its time on cache misses. Good spatial
#   locality makes them fewer, and prefetching overlaps them with computation.
# - SIMD instructions process several numbers at once. They work best on contiguous, aligned data
#   whose length is known at compile time.
# - Hogwild trains on several threads without locks. Cache lines that several threads write limit
#   its speed.
# - Compare every optimized version with a simple reference, and time it on data of a realistic
#   size.
#
# ## Questions
#
# **1. Two programs do the same arithmetic. How can the order of their memory accesses matter?**
#
# <details><summary>Answer</summary>
#
# Memory is loaded in whole cache lines. A program that reads contiguous addresses uses every number
# in each line, and can use SIMD instructions. A program that reads scattered addresses uses a small
# part of each line, so it has more cache misses for the same amount of arithmetic.
#
# </details>
#
# **2. When does software prefetching help, and when does it not?**
#
# <details><summary>Answer</summary>
#
# It helps if the data is not in the cache, and the program knows the address early but the
# processor cannot predict it. Looking up embeddings by id is such a case. It does not help if the
# data is already in the cache, and it rarely helps with long sequential reads, which the processor
# prefetches by itself.
#
# </details>
#
# **3. What is false sharing, and how can you prevent it?**
#
# <details><summary>Answer</summary>
#
# Two threads write different variables that lie in the same cache line. The results are correct,
# but the line keeps moving between the cores' caches, which is slow. To prevent it, pad and align
# the data so that each thread's variables are in separate cache lines.
#
# </details>
#
# **4. Why can Hogwild train without locks, and what are its disadvantages?**
#
# <details><summary>Answer</summary>
#
# With sparse data, each update changes few parameters, so two threads seldom change the same one at
# the same time. The few lost updates act as a small amount of extra noise. However, the result is
# not reproducible, and parameters that most rows use cause both collisions and true sharing.
#
# </details>
#
# ## References
#
# - Lam, Pitrou and Seibert (2015). [Numba: a LLVM-based Python JIT
#   compiler](https://doi.org/10.1145/2833157.2833162). This paper describes how Numba works.
# - Drepper (2007). [What every programmer should know about
#   memory](https://lwn.net/Articles/250967/). This series of articles explains caches, prefetching
#   and false sharing.
# - Recht, Ré, Wright and Niu (2011). [Hogwild!: a lock-free approach to parallelizing stochastic
#   gradient descent](https://arxiv.org/abs/1106.5730). This paper introduces Hogwild.

# %%
finish()
