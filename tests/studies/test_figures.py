from matplotlib.figure import Figure

from sigmaspace.studies.figures import Chart, LinePlot


def test_errors_that_are_all_zero_can_be_drawn():
    chart = Chart([{"by": "a", "x": x, "y": 0.0} for x in (1, 2)], LinePlot("", "by", "x", ["y"], log=["x", "y"]))
    chart.draw(figure := Figure(), chart.rows)
    assert (figure.axes[0].get_xscale(), figure.axes[0].get_yscale()) == ("log", "linear")


def test_a_dollar_sign_in_a_models_name_starts_no_mathtext():
    rows = [{"model": name, "x": x, "y": 1.0} for name in ("$\\untrained$", "plain") for x in (1, 2)]
    assert Chart(rows, LinePlot("", "model", "x", ["y"])).png().startswith(b"\x89PNG")
