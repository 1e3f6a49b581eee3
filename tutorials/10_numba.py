# %% [markdown]
# # 10. From NumPy to Numba (optional)
#
# **The formula is fixed. What makes one program for it so much faster than another?**
#
# This lesson is about computers, and has no new maths. No later lesson or assignment needs it.
#
# We train a row at a time, and a row is too small for NumPy: it spends longer on starting each call
# than on the arithmetic. So the library trains with **kernels**, plain loops that Numba compiles to
# machine code. Here we build FFM's, one change at a time. Each version must learn the same
# parameters as the reference, and each is timed as the lesson runs. Your times will differ from
# anyone else's, most of all on a busy machine.

# %%
import functools
import math
import time

import numba
import numpy as np

from handfm import Rows, gradcheck
from handfm.course import diagrams
from handfm.course.lesson import (
    begin,
    exercise,
    expect,
    figure,
    finish,
    require,
    show_figure,
    show_source,
)
from handfm.kernels import aligned_copy, as_lines, driver, fill_padding, side_by_side
from handfm.kernels import ffm as kernel
from handfm.kernels.primitives import Vectors, prefetch, sqrt, total, zero
from handfm.reference import ffm, losses, optimizers, pad
from handfm.reference.training import Rule, train_row

begin()

# %% [markdown]
# ## The job
#
# A processor computes far faster than its main memory can deliver. So it keeps what it has lately
# used in a **cache**, a small, fast memory of some megabytes. (This is not the cache that `forward`
# returns.) A toy model fits in there, and would teach us the wrong things.
#
# Our data is shaped like the logs from which advertisers predict a click-through rate. There are 39
# fields of 4,000 features, and a row has one entry in each field, so entry $a$ is in field $a$. As
# in real logs, a few features are very common and most are rare: the chance of a field's feature
# falls about as one over its rank, which is Zipf's law. We take $k = 4$, the logistic loss and
# AdaGrad, in float32. The labels are random, as only the speed matters. To stay short, our loops
# leave out the linear term and L2.

# %%
rng = np.random.default_rng(0)
n_rows, F, levels, k = 10_000, 39, 4_000, 4
D = F * levels
RATE = np.float32(0.1)

chance = 1 / np.arange(1, levels + 1) ** 1.1
j = rng.choice(levels, (n_rows, F), p=chance / chance.sum()) + levels * np.arange(F)  # (rows, F)
x = rng.uniform(0.5, 1.5, (n_rows, F)).astype(np.float32)  # not 1, which would hide a lost x
y = rng.choice([-1.0, 1.0], n_rows)
rows = Rows(F * np.arange(n_rows + 1), j.ravel(), x.ravel(), np.arange(j.size) % F, n_features=D)
start = (rng.random((D, F, k), np.float32) - 0.5) / 10

used = len(np.unique(j)) * start[0].nbytes
print(f"V takes {start.nbytes / 1e6:.0f} MB, and AdaGrad's G as much again.")
print(f"An epoch reads and writes {2 * used / 1e6:.0f} MB of the two.")

# %% [markdown]
# The reference sets the standard. Each version will be a function `train(V, G, n)`, which steps
# through the first `n` rows. `measure` checks that it moves $V$ as the reference does, and then
# takes the best of three timings. The check also makes Numba compile, which we do not want to time.
# `room` makes the two arrays, which we will later want to lay out in other ways.


# %%
def model_and_rule(V, G):
    """Parameters and a `Rule` for the library. A unit of 0 freezes the linear term at 0."""
    params = {"w0": np.zeros(()), "w": np.zeros(D, np.float32), "V": V}
    state = {"w0": (np.ones(()),), "w": (np.ones(D, np.float32),), "V": (G,)}
    table = np.tile(np.float32([0, 1, 0, 0]), (D, 1))  # side by side, as the estimators keep them
    unit = {"w0": np.zeros(()), "w": table[:, 0], "V": table[:, 1]}
    l2 = {"w0": np.zeros(()), "w": table[:, 2], "V": table[:, 3]}
    return params, Rule(optimizers.adagrad, RATE, state, l2, unit)


def reference(V, G, n):
    params, rule = model_and_rule(V, G)
    for i in range(n):
        train_row(ffm, losses.logistic, params, rule, i + 1, pad(rows[i : i + 1]), y[i : i + 1])


def change_in_ten_rows(train, V, G):
    train(V, G, 10)
    return V[j[:10]] - start[j[:10]]


wanted = change_in_ten_rows(reference, start.copy(), np.ones_like(start))
times = {}


def plain_arrays():
    return np.empty_like(start), np.empty_like(start)


def measure(name, train, n=n_rows, room=plain_arrays):
    V, G = room()
    V[...], G[...] = start, 1
    error = gradcheck.relative_error(change_in_ten_rows(train, V, G), wanted)
    assert error < 1e-4
    seconds = []
    for _ in range(3):
        V[...], G[...] = start, 1  # the same work each time
        began = time.perf_counter()
        train(V, G, n)
        seconds.append(time.perf_counter() - began)
    times[name] = 1e6 * min(seconds) / n
    agreement = "" if train is reference else f" Relative error against the reference: {error:.0e}"
    print(f"{name}: {times[name]:,.1f} µs a row.{agreement}")


measure("NumPy reference", reference, n=100)

# %% [markdown]
# ## Step 1: the plain loop
#
# Write FFM.1 and its gradient as lesson 7 first had them, down to single numbers. With one entry in
# each field, a vector is in just one pair. So we may step it at once, as long as we first read both
# ends of the pair.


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


measure("1. Python loop", lambda V, G, n: pair_loop(V, G, j, x, y[:n]), n=10)

# %% [markdown]
# ## Step 2: compile it
#
# For each `*` and each `[ ]`, Python looks up the types and makes a new object. `numba.njit` looks
# at the types once, on the first call, and compiles the function for them. We change no line.
#
# We do set two options, as the library does. `error_model` lets a division by 0 give infinity, so
# that no test has to guard each division. The `fastmath` flags allow arithmetic that may round
# differently in the last digit. Note too that compiled code does not check its indices. A wrong one
# reads or overwrites whatever is there, which is why we check every version.

# %%
options = {"error_model": "numpy", "fastmath": {"contract", "arcp", "afn", "nsz"}}
compiled = numba.njit(**options)
inlined = numba.njit(forceinline=True, **options)  # for parts: pasted into their callers

compiled_loop = compiled(pair_loop)
measure("2. Compiled", lambda V, G, n: compiled_loop(V, G, j, x, y[:n]))

# %% [markdown]
# ## Step 3: walk through memory in order
#
# An array lies in memory with its last index running fastest. So `V[j]` is one unbroken run of
# $39 \cdot 4 = 156$ numbers. As $b$ counts up, `V[j_a, b]` walks along such a run. But `V[j_b, a]`
# jumps to another feature each time, uses four numbers, and leaves. The crossed indices make us hop
# about, twice a row, in both $V$ and $G$.
#
# Lesson 7's field sums do the crossing once, in a table $S$ that is small enough to stay in the
# cache. Entry $a$ writes its offers into `S[:, a]`. Then `S[a]` holds its partners, in the same
# order as `V[j_a]`. With three fields:
#
# | S          | from entry 0 | from entry 1 | from entry 2 |
# |------------|--------------|--------------|--------------|
# | to field 0 | 0            | u₁[0]        | u₂[0]        |
# | to field 1 | u₀[1]        | 0            | u₂[1]        |
# | to field 2 | u₀[2]        | u₁[2]        | 0            |
#
# We set the diagonal to 0, because an entry has no partner in its own field (FFM.4). A pair's term
# $\langle u_a[b], u_b[a] \rangle$ is now $\langle S[b, a], S[a, b] \rangle$. And by FFM.6, the
# gradient of all of `V[j_a]` is one number times `S[a]`. That update is a single loop over 156
# neighbours. A processor has **vector instructions**, which do one thing to 4, 8 or 16 neighbouring
# numbers at once, and the compiler can use them for a loop as simple as this.


# %%
@compiled
def sums_loop(V, G, S, j, x, y):
    D, F, k = V.shape
    V_run, G_run, S_run = V.reshape(D, F * k), G.reshape(D, F * k), S.reshape(F, F * k)  # views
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
            for place in range(F * k):
                d_V = scale * S_run[a, place]  # FFM.6
                G_run[j_a, place] += d_V * d_V
                V_run[j_a, place] -= RATE * d_V / np.sqrt(G_run[j_a, place])


S = np.zeros((F, F, k), np.float32)  # made once, and used for every row
measure("3. Field sums", lambda V, G, n: sums_loop(V, G, S, j, x, y[:n]))

# %% [markdown]
# ## Step 4: tell the compiler what k is
#
# The loops over `c` remain. They run four times, but the compiler does not know that, because
# it sees the type of an array and not its shape. So it writes a loop for any length, with counting
# and testing, around what could be one instruction.
#
# The library's `Vectors` wraps an array, and makes the length of its last axis part of its type.
# Inside compiled code, `V[j, f]` is then a single value of $k$ numbers, and `+` or `*` works on all
# of them at once. Each new $k$ is compiled afresh. `zero` makes such a value, and `total` adds up
# its numbers.
#
# The loops over `c` vanish, and the code looks more like the formula than before. We cut it into
# three parts, to use them again. The update sees a feature's run as a number of `pieces`, which for
# now are its $F$ vectors.


# %%
@inlined
def offer(V, S, a, j_a, x_a, F):
    for f in range(F):
        S[f, a] = x_a * V[j_a, f]  # FFM.2 FFM.3
    S[a, a] = zero(S)  # FFM.4


@inlined
def d_score_of(S, y, F):
    pairs = zero(S)  # (k,)
    for a in range(F):
        with_a = zero(S)  # a sum of its own need not wait for the one before
        for b in range(a):
            with_a += S[a, b] * S[b, a]  # FFM.5
        pairs += with_a
    return np.float32(-y / (1 + math.exp(y * total(pairs))))


@inlined
def step(V_run, G_run, S_run, piece, a, j_a, scale):
    d_V = scale * S_run[a, piece]  # FFM.6
    G = G_run[j_a, piece] + d_V * d_V
    G_run[j_a, piece] = G
    V_run[j_a, piece] -= RATE * d_V / sqrt(G)


@compiled
def vector_loop(V, S, V_run, G_run, S_run, pieces, j, x, y):
    F = j.shape[1]
    for i in range(len(y)):
        for a in range(F):
            offer(V, S, a, j[i, a], x[i, a], F)
        d_score = d_score_of(S, y[i], F)
        for a in range(F):
            for piece in range(pieces):
                step(V_run, G_run, S_run, piece, a, j[i, a], d_score * x[i, a])


def by_vectors(V, G, n):
    vector_loop(*map(Vectors, (V, S, V, G, S)), F, j, x, y[:n])


measure("4. Vectors of k", by_vectors)

# %% [markdown]
# ## Step 5: whole cache lines
#
# That update takes only four numbers at a time, where the processor may manage 16. Memory, too,
# moves in blocks of 16 float32 numbers: 64 bytes, called a **cache line**. Our run of 156 numbers
# is 9.75 lines long. So most runs start in the middle of a line, and half spread over 11.
#
# We **pad** each run to 160 numbers, and **align** it, so that it starts where a line starts. Now
# it is exactly ten lines, and the update is ten pieces of 16 with nothing left over. The padding
# gets a gradient of 0, and costs under 3% more memory. `aligned_copy` hides it, so the array keeps
# the shape (D, F, k), and `as_lines` shows the same memory as lines. The loop itself is unchanged.
#
# In the diagram, memory runs from left to right. The small blocks are cache lines, and the black
# slivers are the padding. Step 8 will explain the last strip.

# %%
fig, ax = figure(height=3.4)
diagrams.memory_layout(ax)
show_figure(
    fig,
    "memory_layout",
    "Three strips of memory above their cache lines. Unpadded, V[1] starts inside a line and "
    "touches 11. Padded, it fills exactly 10. In the last strip, G[0] lies between V[0] and V[1].",
)

# %%
S_aligned = aligned_copy(S)


def on_lines(loop):
    def train(V, G, n):
        V_run, G_run, S_run = as_lines(V), as_lines(G), as_lines(S_aligned)
        loop(*map(Vectors, (V, S_aligned, V_run, G_run, S_run)), V_run.shape[1], j, x, y[:n])

    return train


def aligned_apart():
    V, G = aligned_copy(start), aligned_copy(start)
    fill_padding(G, 1)  # with a G of 0, the padding's step would be 0 / √0
    return V, G


assert as_lines(S_aligned).shape == (F, 10, 16) and S_aligned.ctypes.data % 64 == 0
measure("5. Aligned lines", on_lines(vector_loop), room=aligned_apart)

# %% [markdown]
# ## Step 6: ask for memory early
#
# A rare feature's lines are not in the cache. Fetching one takes as long as hundreds of additions,
# and the processor cannot guess which feature comes next. But we know, because it is in the next
# row. A **prefetch** asks for a line and does not wait for it, so the fetch overlaps with our
# arithmetic. It is only a hint, and changes no result. Numba has no such command, so the library
# adds one, by writing an instruction for LLVM, the compiler under Numba. We need not read that to
# use it: `prefetch(V, j)` asks for all ten lines of `V[j]`.
#
# Two things will be wanted soon: this row's $G$, for the update, and the next row's $V$. The plain
# way is to ask for all of it as the row begins.


# %%
@compiled
def burst_loop(V, S, V_run, G_run, S_run, pieces, j, x, y):
    F = j.shape[1]
    for i in range(len(y)):
        coming = min(i + 1, len(y) - 1)
        for a in range(F):
            prefetch(G_run, j[i, a])
            prefetch(V_run, j[coming, a])
        for a in range(F):
            offer(V, S, a, j[i, a], x[i, a], F)
        d_score = d_score_of(S, y[i], F)
        for a in range(F):
            for piece in range(pieces):
                step(V_run, G_run, S_run, piece, a, j[i, a], d_score * x[i, a])


measure("6. Prefetch, in a burst", on_lines(burst_loop), room=aligned_apart)

# %% [markdown]
# ## Step 7: ask a little at a time
#
# That is $2 \cdot 39 \cdot 10 = 780$ requests at once, and a processor can have only some dozens on
# their way. If the rest have to queue, the arithmetic waits behind them. So we move the requests
# into the update's inner loop. For each line that it steps, it asks for one line of the next row's
# $V$, and one of the $G$ that it will need two entries on. `prefetch(V_run, (j, piece))` asks
# for a single line.
#
# A run's first line is the slowest, because the processor must also look up which **page** of
# memory it is on. So we ask for the first lines earlier still, two rows ahead.


# %%
@compiled
def spread_loop(V, S, V_run, G_run, S_run, pieces, j, x, y):
    F, last = j.shape[1], len(y) - 1
    for i in range(len(y)):
        for feature in j[min(i + 2, last)]:
            prefetch(V_run, (feature, 0))
            prefetch(G_run, (feature, 0))
        for a in range(F):
            offer(V, S, a, j[i, a], x[i, a], F)
        d_score = d_score_of(S, y[i], F)
        for a in range(F):
            j_a, j_next, j_soon = j[i, a], j[min(i + 1, last), a], j[i, min(a + 2, F - 1)]
            for piece in range(pieces):
                prefetch(V_run, (j_next, piece))
                prefetch(G_run, (j_soon, piece))
                step(V_run, G_run, S_run, piece, a, j_a, d_score * x[i, a])


measure("7. Prefetch, spread out", on_lines(spread_loop), room=aligned_apart)

# %% [markdown]
# ## Step 8: keep together what is used together
#
# A feature's $V$ and its $G$ are always wanted together, yet they lie in two arrays, 100 MB apart.
# That is two pages to look up, and two short runs to fetch. `side_by_side` makes two arrays that
# take turns in one piece of memory: ten lines of `V[0]`, ten of `G[0]`, ten of `V[1]`, and so on.
# They are indexed as before, so the loop does not change.


# %%
def aligned_together():
    V, G = side_by_side(2, start.shape, np.float32)
    fill_padding(G, 1)
    return V, G


V, G = aligned_together()
assert G[0].ctypes.data - V[0].ctypes.data == V[1].ctypes.data - G[0].ctypes.data == 640  # bytes
measure("8. V beside G", on_lines(spread_loop), room=aligned_together)

# %% [markdown]
# ## The real kernel
#
# The library's kernel, in `handfm/kernels/ffm.py`, is step 8 made to work for any row. You can find
# our lines in it by their equation ids. Here are those of the forward pass:

# %%
show_source(kernel.forward, "FFM.1", "FFM.3", "FFM.5")

# %% [markdown]
# It handles two more cases. A row may use only a few of many fields, so $S$ is indexed by
# **slots**, `s` and `g`, which number the fields that the row has. And a field may have several
# entries. The first is written into its column of $S$. Each later one pairs with those before it,
# and is then added.
#
# The update has lesson 6's L2 in it, and comes in two forms. One goes by cache lines, as in step 5.
# The other goes by vectors, as in step 4, for a row that lacks some fields.

# %%
show_source(kernel.update, "FFM.6")

# %% [markdown]
# We time it on the same job. It has more to do than our loops, since it computes the linear term,
# L2 and the units even when they change nothing. `Trainer` wraps the arrays in `Vectors`, and calls
# the kernel. Real training also shuffles the rows, so the kernel prefetches them too.


# %%
def library(V, G, n):
    params, rule = model_and_rule(V, G)
    trainer = driver.Trainer("ffm", params, np.ones(D, bool), "adagrad", rule, "logistic", F)
    examples, order = (rows, y, np.ones(n_rows)), np.arange(n)
    trainer.run(examples, order, masks=None, steps_done=0)


measure("The library's kernel", library, room=aligned_together)

# %%
print("Version                     µs a row   speed against the line above")
before = None
for name, microseconds in times.items():
    gain = f"{before / microseconds:10,.2f} times" if before else ""
    print(f"{name:25} {microseconds:10,.1f} {gain}")
    before = microseconds

# %%
fig, ax = figure(height=3.2)
shown = {name: microseconds for name, microseconds in times.items() if name[0] not in "N1"}
bars = ax.barh(list(shown), list(shown.values()), color=["C0"] * (len(shown) - 1) + ["C2"])
ax.bar_label(bars, fmt="%.1f", padding=3)
ax.invert_yaxis()
ax.margins(x=0.08)
ax.set(title="The compiled versions, in this run", xlabel="microseconds a row (less is better)")
show_figure(
    fig,
    "steps",
    "A bar for the time that each compiled version took for a row, from the compiled pair loop "
    "to the library's kernel.",
)

# %% [markdown]
# What each step is worth depends on the processor: on its cache, and on how wide its vector
# instructions are. A step may gain nothing alone, and still clear the way for the next. So measure,
# at the real size, and check the result after every change.
#
# Every version does $O(n^2 k)$ work for a row. Steps 3 to 8 changed where the numbers lie, how many
# are handled at once, and when they are fetched.
#
# ## A second core
#
# With `n_jobs=2`, two threads run this same kernel on the same $V$, with no locks. This is called
# **Hogwild**. Now and then one overwrites the other's step, which does little harm. The cost lies
# elsewhere. A core must own a cache line to write to it, so a line that both write to is passed
# back and forth, and both wait. How often does that happen? Count the entries that belong to each
# field's 20 commonest features.

# %%
common = np.mean(j % levels < 20)

assert common > 0.45
print(f"{20 / levels:.1%} of the features make {common:.0%} of the entries.")

# %% [markdown]
# So the library gives each thread its own copy of the commonest features, and of the bias, and
# averages the copies from time to time. The rare features stay shared. The manual's
# [speed page](../docs/benchmarks/speed.md) has the measurements, beside other libraries'.
#
# ## Exercises
#
# **Where is it?** `V` has the shape (D, F, k), and each feature's run is padded to a multiple of 16
# numbers, as in step 5. How many numbers lie in memory before `V[j, f, c]`?


# %%
def position(j, f, c, F, k):
    return ...


# %%
@exercise(position)
def _(answer, rng):
    F, k = int(rng.integers(2, 12)), int(rng.choice([3, 4, 5, 8, 16]))
    F += 16 // k  # a run of at least one line
    at = [int(rng.integers(1, size)) for size in (9, F, k)]
    strides = np.array(aligned_copy(np.zeros((9, F, k), np.float32)).strides) // 4
    slips = [
        (np.ravel_multi_index(at, (9, F, k)), "Count the padding of each earlier run."),
        (np.dot(at, strides) + at[0] * 16, "A multiple of 16 needs no padding."),
    ]
    hint = "Pass j padded runs, then f vectors, then c numbers."
    expect(answer(*at, F, k), np.dot(at, strides), hint, slips)


# %% [markdown]
# **Counting lines.** Cache lines start at bytes 0, 64, 128 and so on. How many does a run of `size`
# bytes touch, if its first byte is number `first`? Try our 624 bytes, at 0 and at 624.


# %%
def lines_touched(first, size):
    return ...


# %%
@exercise(lines_touched)
def _(answer, rng):
    start, end = 64 * int(rng.integers(9)), 64 * int(rng.integers(10, 20))
    for first, last in [
        (start, end - 1),
        (start + int(rng.integers(64)), end + int(rng.integers(64))),
    ]:
        lines = len({byte // 64 for byte in range(first, last + 1)})
        slips = [
            (lines - 1, "The first and the last line count, however little of them is used."),
            (lines + 1, "The last byte is number first + size - 1."),
        ]
        hint = "Find the line of the first and the last byte."
        expect(answer(first, last - first + 1), lines, hint, slips)


# %% [markdown]
# **A kernel of your own.** Return FM's pair term for one row, by FM.4. The check compiles your
# function with Numba. Use loops over single numbers, and make no array: put the loop over the
# factors on the outside.


# %%
without_arrays = functools.cache(numba.njit(_nrt=False))  # with no runtime, it can make no array


def fm_kernel(V, j, x):
    return ...


# %%
@exercise(fm_kernel)
def _(answer, rng):
    n = rng.integers(3, 7)
    V, j, x = rng.normal(size=(9, rng.integers(2, 5))), rng.permutation(9)[:n], rng.normal(size=n)
    u = V[j] * x[:, None]
    pairs = np.triu(u @ u.T, 1).sum()
    slips = [(2 * pairs, "The half is missing: the square of the sum holds each pair twice.")]
    expect(answer(V, j, x), pairs, "For each factor, start both sums again from 0.", slips)
    try:
        result = without_arrays(answer.__wrapped__)(V, j, x)
    except numba.core.errors.NumbaError:
        result = None
    require(result is not None, "Right, but as a kernel it may use only loops and single numbers.")
    expect(result, pairs, "Compiled, it gives another result. Is an index out of range?")


# %% [markdown]
# ## References
#
# - Lam, Pitrou and Seibert (2015). [Numba: a LLVM-based Python JIT
#   compiler](https://doi.org/10.1145/2833157.2833162).
# - Drepper (2007). [What every programmer should know about
#   memory](https://lwn.net/Articles/250967/). Caches and prefetching.
# - Recht, Ré, Wright and Niu (2011). [Hogwild!: a lock-free approach to parallelizing stochastic
#   gradient descent](https://arxiv.org/abs/1106.5730).

# %%
finish()
