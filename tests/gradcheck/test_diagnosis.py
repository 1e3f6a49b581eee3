"""Bugs injected into whole models: each is caught, gets its own diagnosis, and gets no other's."""

import inspect
from types import SimpleNamespace

import numpy as np
import pytest

from handfm.gradcheck import check, check_model
from handfm.reference import afm, dense_gradients, ffm, fm, pad

pytestmark = pytest.mark.filterwarnings("error")

# A field-weighted FM under a ReLU layer. It is initialized to zero, where every bug would hide.
OWN = """
import numpy as np
PER_FEATURE = ("table",)

def start(rng, n_features, n_fields, k):
    shapes = {"table": (n_features, k), "R": (n_fields, n_fields), "M": (k, k), "out": (k,)}
    return {name: np.zeros(shape) for name, shape in shapes.items()}

def forward(params, batch):
    u = params["table"][batch.j] * batch.x[:, :, None]
    pairs = batch.f[:, :, None], batch.f[:, None, :]
    above = np.triu(np.ones(2 * batch.x.shape[1:]), 1)
    r = params["R"][pairs] * above
    pooled = np.einsum("Bab,Bak,Bbk->Bk", r, u, u)
    hidden = np.maximum(pooled @ params["M"], 0)
    return hidden @ params["out"], (u, pairs, above, r, pooled, hidden)

def backward(params, batch, cache, d_score):
    u, pairs, above, r, pooled, hidden = cache
    d_z = d_score[:, None] * params["out"] * (hidden > 0)
    d_pooled = d_z @ params["M"].T
    d_r = np.einsum("Bk,Bak,Bbk->Bab", d_pooled, u, u) * above
    d_R = np.zeros(params["R"].shape)
    np.add.at(d_R, pairs, d_r)
    d_u = np.einsum("Bk,Bab,Bbk->Bak", d_pooled, r + r.swapaxes(1, 2), u)
    d_table = d_u * batch.x[:, :, None]
    return {"table": d_table, "R": d_R, "M": pooled.T @ d_z, "out": d_score @ hidden}
"""
SOURCES = {m.__name__.split(".")[-1]: inspect.getsource(m) for m in (fm, ffm, afm)} | {"own": OWN}
JACOBIAN = "alpha * (d_alpha - np.sum(alpha * d_alpha, axis=1, keepdims=True))"
DENSE = [('("table",)', "()"), ('{"table": d_table', '{"table": d')]
DENSE_SUM = "d = np.zeros(params['table'].shape); d[batch.j] += d_table\n    return {\"table\""
BY_POSITION = "d_R, tuple(0 * pairs[0] + np.minimum(np.indices(above.shape), 2)[:, None]),"
MARKS = ("np.add.at", "Jacobian", "factor x", "transpose")


def mutated(name, *edits):
    source = SOURCES[name]
    for old, new in edits:
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    namespace = {}
    exec(source, namespace)
    return SimpleNamespace(**namespace)


def diagnosed(report):
    """The usual bugs that a report singles out. A list of several suspects singles out none."""
    marks = [[mark for mark in MARKS if mark in block.cause] for block in report.blocks.values()]
    return {found[0] for found in marks if len(found) == 1}


def check_as_function(model):
    """The same model through `check`, which is told nothing about rows."""
    rng = np.random.default_rng(1)
    X = rng.normal(size=(6, 5)) * (rng.random((6, 5)) < 0.7)
    batch, d_score = pad(X), rng.normal(size=6)
    params = {n: rng.normal(0, 0.7, np.shape(b)) for n, b in model.start(rng, 5, 5, 3).items()}

    def gradient(p):
        gradients = model.backward(p, batch, model.forward(p, batch)[1], d_score)
        per_feature = getattr(model, "PER_FEATURE", ("w", "V"))
        return dense_gradients(p, batch, gradients, per_feature=per_feature)

    return check(lambda p: d_score @ model.forward(p, batch)[0], gradient, params)


@pytest.mark.parametrize("model", [fm, ffm, afm, mutated("own")])
def test_correct_models_pass_at_full_precision(model):
    report = check_model(model)
    assert report and not report.notes, report
    assert all(block.complex < 1e-12 and block.measured for block in report.blocks.values())


# model, edits, the blocks that are then wrong, words of the cause, and whether `check` finds it too
BUGS = {
    "no x in FM": (
        "fm",
        [("(d_score[:, None] * batch.x)", "(d_score[:, None] + 0 * batch.x)")],
        "V",
        "factor x",
        False,
    ),
    "no x in AFM": ("afm", [("d_u * batch.x[:, :, None]", "d_u")], "V", "factor x", False),
    "x twice": (
        "ffm",
        [("d_score[:, None] * batch.x", "d_score[:, None] * batch.x**2")],
        "V",
        "factor x",
        False,
    ),
    "no Jacobian": ("afm", [(JACOBIAN, "d_alpha")], "V W b h", "Jacobian", False),
    "half a Jacobian": ("afm", [(JACOBIAN, "alpha * d_alpha")], "V W b h", "Jacobian", False),
    "its diagonal": (
        "afm",
        [(JACOBIAN, "alpha * (1 - alpha) * d_alpha")],
        "V W b h",
        "Jacobian",
        False,
    ),
    "+= over pairs": (
        "afm",
        [("np.add.at(d_u, (slice(None), a), d_e * u[:, b])", "d_u[:, a] += d_e * u[:, b]")],
        "V",
        "np.add.at",
        False,
    ),
    "+= over fields": (
        "own",
        [("np.add.at(d_R, pairs, d_r)", "d_R[pairs] += d_r")],
        "R",
        "np.add.at",
        False,
    ),
    "+= over features": (
        "own",
        [('return {"table"', DENSE_SUM), *DENSE],
        "table",
        "np.add.at",
        False,
    ),
    "inner transpose": ("own", [('params["M"].T', 'params["M"]')], "table R", "transpose", True),
    "crossed fields": ("own", [("d_R, pairs,", "d_R, pairs[::-1],")], "R", "transpose", True),
    "no d_score": ("own", [("d_score @ hidden", "hidden.sum(axis=0)")], "out", "d_score", False),
    "lost sign": (
        "own",
        [("d_u * batch.x[:, :, None]", "d_u * abs(batch.x[:, :, None])")],
        "table",
        "negative",
        False,
    ),
    "position as field": (
        "own",
        [
            (
                "d_R, pairs,",
                BY_POSITION,
            )
        ],
        "R",
        "position",
        False,
    ),
    # Bugs that are none of the usual four.
    "no ReLU mask": ("own", [(" * (hidden > 0)", "")], "table R M", "", False),
    "no ReLU mask in AFM": ("afm", [(" * (r > 0)", "")], "V W b", "", False),
    "r for its mask": ("afm", [("* (r > 0)", "* r")], "V W b", "", False),
    "no h": ("afm", [(' * params["h"] * (r', " * (r")], "V W b", "", False),
    "one path of two": ("afm", [(' + d_z @ params["W"].T', "")], "V", "", False),
    "own end": ("afm", [("d_e * u[:, a])", "d_e * u[:, b])")], "V", "", False),
    "itself as partner": ("fm", [(' - cache["u"]', "")], "V", "", False),
}


@pytest.mark.parametrize("bug", BUGS)
def test_each_bug_gets_its_own_diagnosis_and_no_other(bug):
    name, edits, blocks, words, plain_check_finds_it = BUGS[bug]
    model, expected = mutated(name, *edits), {words} & set(MARKS)
    report = check_model(model)
    assert {n for n, block in report.blocks.items() if not block} == set(blocks.split()), report
    assert words in str(report) and diagnosed(report) == expected, report

    report = check_as_function(model)
    assert not report and diagnosed(report) <= expected, report
    assert diagnosed(report) == expected or not plain_check_finds_it, report


IN_FLOAT32 = {
    "backward": ("afm", ("d_u = np.zeros(u.shape, d_e.dtype)", "d_u = np.zeros(u.shape, 'f4')")),
    "forward": ("afm", ("e = u[:, a] * u[:, b]", "e = (u[:, a] * u[:, b]).astype('f4')")),
    "scores": ("afm", ("return score, {", "return score.astype('f4'), {")),
}


@pytest.mark.parametrize("where", IN_FLOAT32)
def test_float32_in_a_model_passes_but_hides_no_bug(where):
    name, edit = IN_FLOAT32[where]
    report = check_model(mutated(name, edit))
    assert report and "float32" in str(report), report
    report = check_model(mutated(name, edit, ("d_u * batch.x[:, :, None]", "d_u")))
    assert not report and diagnosed(report) == {"factor x"}, report


def test_unmasked_padding_in_forward_is_reported():
    report = check_model(
        mutated("afm", ("batch.paired[:, a] & batch.paired[:, b]", "logit.real < 1e9"))
    )
    assert "differently alone and in a batch" in str(report)


def test_random_point_keeps_a_positive_block_positive():
    model = SimpleNamespace(
        start=lambda *_: {"scale": np.ones(6)},
        forward=lambda p, batch: (np.log(p["scale"]).sum() * batch.x.sum(axis=1), None),
        backward=lambda p, batch, _, d: {"scale": d @ batch.x.sum(axis=1) / p["scale"]},
    )
    assert check_model(model)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (("def backward", "def back"), "no function backward"),
        (("pooled.T @ d_z", "d_z"), "'M' has shape"),
        (("d_u * batch.x[:, :, None]", "d_u * np.nan"), "NaN.*'table'"),
    ],
)
def test_invalid_model_raises_a_clear_error(edit, message):
    with pytest.raises(ValueError, match=message):
        check_model(mutated("own", edit))
