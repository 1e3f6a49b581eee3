"""The plots show the right numbers, and keep names whole and as text."""

import subprocess
import sys

import numpy as np
import pytest
from scipy.spatial.distance import pdist

from handfm import AFMClassifier, Encoder, FFMRegressor, FMRegressor, plots
from handfm.plots import _drawing

pytest.importorskip("matplotlib").use("Agg")
pyplot = pytest.importorskip("matplotlib.pyplot")
diagrams = pytest.importorskip("handfm.course.diagrams")
pytestmark = pytest.mark.filterwarnings("error")

Y = np.arange(24) % 3 == 0


def table(first="user", second="film"):
    return {first: list("abc") * 8, second: list("wxyz") * 6, "day": list("mt") * 12}


def fitted(kind=AFMClassifier, X=None, **settings):
    settings = {"max_epochs": 3, "random_state": 0, "init_std": 0.5} | settings
    return kind(backend="numpy", **settings).fit(table() if X is None else X, Y)


def texts(ax):
    """What is written in and around the Axes, once it is known to lie inside the figure."""
    ax.figure.canvas.draw()
    found = [*ax.texts, *(ax.get_legend().get_texts() if ax.get_legend() else ())]
    if ax.images or ax.containers:
        found += ax.get_yticklabels() + (ax.get_xticklabels() if ax.images else [])
    page, drawn = ax.figure.bbox.padded(1), ax.figure.get_tightbbox()
    assert all(page.contains(*corner) for corner in drawn.corners() * ax.figure.dpi)
    return found


def bars(ax):
    named = zip(ax.get_yticklabels(), ax.patches, strict=True)
    return {label.get_text(): bar.get_width() for label, bar in named}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def test_learning_curves_are_the_history():
    model = fitted(metric="accuracy")
    train, valid, best = plots.learning_curves(model).lines
    assert list(train.get_ydata()) == [record["train_log_loss"] for record in model.history_]
    assert list(valid.get_ydata()) == [record["valid_log_loss"] for record in model.history_]
    assert best.get_xdata()[0] == model.best_epoch_
    (line,) = plots.learning_curves(model.history_, "accuracy").lines
    assert list(line.get_ydata()) == [record["valid_accuracy"] for record in model.history_]
    ax = plots.learning_curves(fitted(FMRegressor, early_stopping=False))
    assert len(ax.lines) == 1 and ax.get_ylabel() == "RMSE"


def test_heat_map_keeps_the_strongest_fields():
    why = fitted(linear_only=["film"]).explain(table())
    assert np.array_equal(plots.field_pairs(why).images[0].get_array(), why.field_strength())
    ax = plots.field_pairs(why, 2)
    assert [label.get_text() for label in ax.get_xticklabels()] == ["user", "day"]
    assert ax.images[0].get_array()[0, 1] == why.field_strength()[0, 2]


@pytest.mark.parametrize("n", [1, 4, 50])
def test_bars_add_up_to_the_score(n):
    why = fitted().explain(table())
    ax = plots.row_contributions(why, 5, n)
    assert sum(bar.get_width() for bar in ax.patches) == pytest.approx(why[5].score)
    assert len(ax.patches) == min(n + 2, 7)


def test_bars_by_column_are_the_totals_and_the_importance():
    why = fitted().explain(table())
    totals = {name.strip("<>"): column[-2] for name, column in why.column_totals().items()}
    assert bars(plots.row_contributions(why, -2, by_column=True)) == pytest.approx(totals)
    ranked = list(zip(*why.column_importance().values(), strict=True))
    assert list(bars(plots.column_importance(why, 2)).items()) == ranked[:2]


def test_column_effect_chooses_the_plot_by_column_type():
    X = table() | {"film": list("wwwxxy") * 4, "hour": [9, 10, 11, None] * 6}
    X["price"] = [1.5, None, 40.0] * 8
    encoder = Encoder({"hour": "categorical", "price": "scaled"}, min_count=1)
    why = fitted(FMRegressor, X, encoder=encoder).explain(X)
    film, hour, price = (why.column_effect(name)["effect"] for name in ("film", "hour", "price"))

    ax = plots.column_effect(why, "film", n=2)
    assert bars(ax) == {"w": film[0], "x": film[1]} and "2 of 3" in ax.get_ylabel()
    ax = plots.column_effect(why, "hour")
    assert [label.get_text() for label in ax.get_xticklabels()] == ["9", "10", "11"]
    assert list(ax.lines[0].get_ydata()) == list(hour[:3])
    assert (ax.lines[1].get_label(), ax.lines[1].get_ydata()[0]) == ("<missing>", hour[3])
    line = plots.column_effect(why, "price").lines[0]
    assert line.get_xydata().tolist() == [[1.5, price[0]], [40, price[1]]]

    ax = plots.column_effect(why, "hour", "film", n=2)
    across, up = ([t.get_text() for t in axis.get_ticklabels()] for axis in (ax.xaxis, ax.yaxis))
    drawn = {(across[x], up[y]): z for (y, x), z in np.ma.ndenumerate(ax.images[0].get_array())}
    both = zip(*why.column_effect("hour", "film").values(), strict=True)
    assert drawn == {(h, f): effect for h, f, _, effect, _ in both if f != "y"}
    assert texts(ax)


def test_attention_weights_are_aligned_with_their_pairs():
    model = fitted()
    model.attention_h_ = model.attention_h_ * 20
    why = model.explain(table())
    ax = plots.row_contributions(why, 0)
    names = [label.get_text() for label in ax.get_yticklabels()]
    right = ax.child_axes[0]
    shown = zip(right.get_yticks(), right.get_yticklabels(), strict=True)
    wanted = {f"{p.first} × {p.second}": f"{p.attention:.0%}" for p in why[0].pairs}
    assert {names[place]: label.get_text() for place, label in shown} == wanted
    assert len(set(wanted.values())) > 1
    assert not plots.row_contributions(fitted(FMRegressor).explain(table())).child_axes


def test_embedding_map_of_two_factors_preserves_distances():
    model = fitted(FFMRegressor, n_factors=2, early_stopping=False)
    names = list(model.encoder_.get_feature_names_out())
    vectors = model.factors_[[names.index(f"film={film}") for film in "wxyz"], 2]
    ax = plots.embedding_map(model, "film", partner="day")
    assert pdist(ax.collections[0].get_offsets()) == pytest.approx(pdist(vectors), abs=1e-6)
    assert [label.get_text() for label in ax.texts] == list("wxyz")


def test_degenerate_models_still_draw():
    X = np.eye(24)[:, :3]
    model = fitted(FMRegressor, X, n_factors=1, early_stopping=False)
    assert texts(plots.embedding_map(model))
    assert texts(plots.embedding_map(model, [2]))[0].get_text() == "x2"
    model.intercept_ = 0
    assert texts(plots.row_contributions(model.explain(X), 23))
    assert texts(plots.field_pairs(model.explain(X)))


def has_font(name):
    return all(map(_drawing._font_with, name))


@pytest.mark.parametrize(
    "name", ["$a^$ \\frac{", "_private", "Жанр", "映画", "long name " * 7 + "end"]
)
def test_labels_are_literal_and_inside_the_figure(name):
    if not has_font(name):
        pytest.skip("no font has these letters")
    X = table(name, name + "2")
    model = fitted(X=X)
    why = model.explain(X)
    for ax in (plots.field_pairs(why), plots.row_contributions(why), plots.embedding_map(model)):
        showing = [text for text in texts(ax) if name in text.get_text().replace("\n", " ")]
        assert len(showing) >= 2 and not any(text.get_parse_math() for text in showing)


def test_very_long_label_is_shortened_in_the_middle():
    X = table("start" + "W" * 5000 + "end")
    why = fitted(X=X).explain(X)
    for ax in (plots.field_pairs(why), plots.row_contributions(why), plots.column_importance(why)):
        assert any("start" in t.get_text() and "end" in t.get_text() for t in texts(ax))


def test_errors_of_zero_are_on_the_plot():
    ax = plots.gradcheck_errors({"_mine": {1e-2: 1e-4, 1e-8: 0.0}, "exact": {1e-2: 0.0}})
    assert [text.get_text() for text in texts(ax)] == ["_mine", "exact", "exactly 0"]
    assert ax.lines[0].get_xydata().tolist() == [[1e-8, ax.get_ylim()[0]], [1e-2, 1e-4]]
    assert texts(plots.gradcheck_errors({"exact": {1e-2: 0.0, 1e-3: 0.0}}))


def test_given_axes_are_used():
    model = fitted()
    why = model.explain(table())
    for plot, subject in [
        (plots.learning_curves, model),
        (plots.embedding_map, model),
        (plots.field_pairs, why),
        (plots.column_importance, why),
        (lambda why, ax: plots.column_effect(why, "user", "day", ax=ax), why),
        (plots.row_contributions, why),
        (plots.gradcheck_errors, {"central": {0.1: 0.01}}),
    ]:
        ax = pyplot.Figure().subplots()
        assert plot(subject, ax=ax) is ax and ax.has_data()
    assert not pyplot.get_fignums()


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda model: plots.learning_curves(FMRegressor()), "fit"),
        (lambda model: plots.learning_curves([]), "empty"),
        (lambda model: plots.learning_curves(model, "auc"), "It has: log_loss"),
        (lambda model: plots.learning_curves(3), "history_"),
        (lambda model: plots.field_pairs(model), "model.explain"),
        (lambda model: plots.column_effect(model, "day"), "model.explain"),
        (lambda model: plots.column_effect(model.explain(table()), "genre"), "genre"),
        (lambda model: plots.row_contributions(model.explain(table()), 0, 0), "from 1"),
        (lambda model: plots.embedding_map(model, "genre"), "genre"),
        (lambda model: plots.embedding_map(model, [-1]), "numbers from 0"),
        (lambda model: plots.embedding_map(model, []), "None of these"),
        (lambda model: plots.embedding_map(model, partner="day"), "Only FFM"),
        (lambda model: plots.embedding_map(fitted(FFMRegressor), partner="x"), "user, film, day"),
        (lambda model: plots.gradcheck_errors({}), "nothing to draw"),
        (lambda model: plots.gradcheck_errors([1]), "error_curves"),
    ],
)
def test_invalid_input_raises_a_clear_error_and_leaves_no_figure(draw, message):
    with pytest.raises((ValueError, TypeError), match=message):
        draw(fitted())
    assert not pyplot.get_fignums()


def test_without_matplotlib_the_error_names_the_extra():
    script = (
        "import sys; sys.modules['matplotlib'] = None; import handfm; "
        "handfm.plots.gradcheck_errors({'central': {0.1: 0.01}})"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "handfm[plot]" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize("draw", [diagrams.fm, diagrams.ffm, diagrams.afm])
def test_diagram_labels_do_not_overlap(draw):
    ax = draw(pyplot.subplots(figsize=(7.5, 3.6), layout="constrained")[1])
    boxes = [text.get_window_extent() for text in texts(ax) if text.get_text()]
    assert len(boxes) > 15
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)
