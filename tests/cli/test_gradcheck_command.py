"""`handfm gradcheck` and `handfm demo`."""

import numpy as np
import pytest
from commands import Shell

from handfm import reference
from handfm.cli import gradcheck
from handfm.gradcheck import autograd
from handfm.solvers import defaults


@pytest.fixture
def sh(capsys):
    return Shell(capsys)


def table_of(result):
    rows = [line.split() for line in result.out.split("\n\n")[0].splitlines()[1:]]
    return {tuple(row[:3]): row[3:] for row in rows}


def wrong_blocks(result):
    assert result.status == 1 and "FAILED" in result.out
    return {(m, block) for (m, _, block), cells in table_of(result).items() if cells[-1] != "ok"}


def test_every_block_is_checked_by_every_method(sh):
    table = table_of(sh("gradcheck --no-autograd"))
    assert len(table) == 3 * (3 + 3 + 7) + 4 * 9
    for central, complex_step, kernel, torch, verdict in table.values():
        assert float(central) < 1e-6 and max(float(complex_step), float(kernel)) < 1e-10
        assert (torch, verdict) == ("-", "ok")


def test_no_block_has_a_gradient_too_small_to_check():
    for model, loss in gradcheck.CASES:
        problem = gradcheck.make_problem(model, loss, np.random.default_rng(0))
        for gradient in gradcheck.kernel_gradients(problem).values():
            assert np.abs(gradient).max() > gradcheck.FLOOR


def test_a_wrong_derivation_fails(sh, monkeypatch):
    right = reference.afm.backward
    monkeypatch.setattr(reference.afm, "backward", lambda *a: right(*a) | {"b": -right(*a)["b"]})
    result = sh.run("gradcheck --no-kernel --no-autograd")
    assert wrong_blocks(result) == {("AFM", "b")} and "sign" in result.out


def test_a_kernel_that_steps_slightly_too_far_fails(sh, monkeypatch):
    right = defaults.rule

    def wrong(weights, *others):
        rule = right(weights, *others)
        rule.unit["V"] *= 1 + 1e-8 * (weights.model.name == "ffm")
        return rule

    monkeypatch.setattr(defaults, "rule", wrong)
    assert wrong_blocks(sh.run("gradcheck --no-autograd")) == {("FFM", "V")}


def test_a_mismatch_with_autograd_fails(sh, monkeypatch):
    pytest.importorskip("torch")
    right = autograd.torch_gradients
    monkeypatch.setattr(
        autograd, "torch_gradients", lambda *a: {n: g * (n != "h") for n, g in right(*a).items()}
    )
    assert wrong_blocks(sh.run("gradcheck --no-kernel")) == {("AFM", "h"), ("DeepFM", "h")}


def test_the_demo_beats_the_linear_model_and_gives_credit(sh):
    out = sh("demo").out
    rows = [line.split() for line in out.split("\n\n")[1].splitlines()[1:]]
    auc = {row[0]: float(row[1]) for row in rows}
    assert list(auc) == ["linear", "FM", "FFM", "AFM", "DeepFM"]
    assert 0.75 < auc.pop("linear") < 0.77 and min(auc.values()) >= 0.80
    assert "65,470 to test on" in out and "no forecast" in out and "Transportation" in out
