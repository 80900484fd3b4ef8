import io
from itertools import pairwise

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats

import pymc_bias as pb

NAME = r"<b>$\bad{$ x"


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture
def views(data):
    """Results that show a hostile name, each with the options of its plots."""
    table = data.rename(columns={"a": NAME})
    models = {NAME: f"y ~ `{NAME}`", "b": "y ~ b", "c": "y ~ c"}
    return [
        (
            pb.forward_search("y ~ .", table, test=table),
            ["path", "stability", "candidates"],
        ),
        (pb.model_average("y ~ .", table), [None]),
        (
            pb.forward_search("y ~ .", table, method="projection", prior="normal"),
            ["path", "stability"],
        ),
        (pb.compare(pb.candidate_loo(models, table)), ["candidates", "ranking"]),
        (pb.model_bias("y ~ .", models, table), [None]),
    ]


def test_names_stay_text(views):
    for result, kinds in views:
        assert NAME in str(result)
        assert r"&lt;b&gt;$\bad{$ x" in result._repr_html_()
        assert NAME not in result._repr_html_()
        for kind in kinds:
            ax = plt.subplots()[1]
            assert result.plot(ax, **({"kind": kind} if kind else {})) is ax
            with plt.rc_context({"svg.fonttype": "none"}):
                ax.figure.savefig(drawn := io.StringIO(), format="svg")
            assert r"&lt;b&gt;$\bad{$ x" in drawn.getvalue()


def test_the_calibration_plot_shows_the_held_out_rows(binary):
    path = pb.forward_search("y ~ .", binary, family="bernoulli")
    predicted, observed = path.plot(kind="calibration").lines[0].get_data()
    order = np.argsort(path.held_out["mean"].to_numpy())
    np.testing.assert_allclose(
        predicted, path.held_out["mean"].values[order].reshape(4, 20).mean(1)
    )
    np.testing.assert_allclose(observed, binary.y.values[order].reshape(4, 20).mean(1))


def test_binary_calibration_has_wilsons_intervals(data):
    path = pb.forward_search("y ~ a", data.assign(y=data.a > 0), family="bernoulli")
    ax = path.plot(kind="calibration")
    for share, ends in zip(ax.lines[0].get_ydata(), ax.collections[0].get_segments(), strict=True):
        expected = stats.binomtest(round(20 * share), 20).proportion_ci(0.9, "wilson")
        np.testing.assert_allclose(ends[:, 1], expected, atol=1e-12)


def test_the_path_plot_shows_the_table(data):
    path = pb.forward_search("y ~ .", data)
    lines = {line.get_label(): line for line in path.plot().lines}
    for label, column in [
        ("raw LOO", "elpd"),
        ("corrected", "elpd_corrected"),
        ("held-out ± se", "elpd_validated"),
    ]:
        np.testing.assert_array_equal(lines[label].get_ydata(), path.table[column])
    assert lines.pop("validated elpd").get_xydata().tolist() == [[path.size, path.validated_elpd]]
    assert len({line.get_linestyle() for line in lines.values()}) == 3


def test_the_shaded_area_is_the_probability(data):
    bias = pb.model_bias("y ~ a + b + g + d", "y ~ a + b + g", data)
    ax = bias.plot(draws=bias.flat.rvs(500, random_seed=0), estimates=True, both_priors=True)
    x, y = ax.collections[0].get_paths()[0].vertices.T
    assert abs(np.trapezoid(y, x)) == pytest.approx(bias.flat.prob_reduced_better, abs=0.01)


def test_a_hundred_long_names_do_not_overlap():
    logs = np.random.default_rng(0).normal(size=(100, 50))
    ax = pb.compare({f"{'very long name ' * 6}{j}": row for j, row in enumerate(logs)}).plot(
        kind="ranking"
    )
    ax.figure.canvas.draw()
    boxes = [label.get_window_extent() for label in ax.get_yticklabels()]
    assert len({label.get_text() for label in ax.get_yticklabels()}) == 100
    assert not any(box.overlaps(below) for box, below in pairwise(boxes))
    assert min(box.x0 for box in boxes) >= 0


def test_a_long_result_prints_short():
    path = pb.forward_search("y ~ .", pb.simulate_blocks(300, random_seed=0), max_terms=90)
    assert len(str(path).splitlines()) < 35
    assert f"{path.size} *" in str(path)
