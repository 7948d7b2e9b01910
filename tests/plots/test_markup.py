import pandas as pd

import rewardlab as rl
from rewardlab import job


def test_latex_keeps_the_names_of_rows_and_small_numbers():
    table = pd.DataFrame({"rate": [1e-4, 3e-4], "accuracy": [0.81, 0.86]}, index=["slow", "quick"])
    assert r"quick & 0.0003 & 0.860 \\" in rl.plots.to_latex(table)
    assert r"quick & 0.860 \\" in rl.plots.to_latex(table, ["accuracy"])
    assert "\n0.0003 & 0.860" in rl.plots.to_latex(table.reset_index(drop=True))


def test_latex_takes_the_table_that_a_notebook_shows(oracle):
    latex = rl.plots.to_latex(job.side_by_side(rl.compare(oracle, resamples=20), "pairwise_accuracy"))
    assert "\noracle & " in latex
    assert r"pairwise\_accuracy: success" in latex


def test_figures_that_print_alike_are_bold_alike():
    values = {"method": ["a", "b", "c"], "value": [0.891, 0.894, 0.88]}
    assert (
        rl.plots.to_latex(pd.DataFrame(values).assign(data="", metric="success")).count(r"\textbf{0.89}") == 2
    )
