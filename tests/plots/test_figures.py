import shutil
import subprocess
import sys

import matplotlib as mpl
import matplotlib.pyplot as plt
import pandas as pd
import pytest

import rewardlab as rl
from rewardlab.plots.figures import figure_tables, read_table, save_figures
from rewardlab.plots.markup import to_latex, to_markdown
from tests.helpers import ROOT, rollout, scored

AWKWARD = r"_a $\frac{ & 5% #1 <b> ~^|"


@pytest.mark.parametrize(
    "name",
    sorted(
        set(rl.plots.__all__)
        - {
            "learning_curve",
            "probes",
            "progress",
            "success_vs_bleu",
            "sweep",
            "save",
            "to_latex",
            "data_size",
            "methods",
            "weights",
        }
    ),
)
def test_a_plot_takes_and_returns_its_axes_and_has_both_widths(oracle, name):
    plot, before = getattr(rl.plots, name), dict(mpl.rcParams)
    given = (oracle, "demo0003") if name in ("turn_rewards", "transcript", "heatmap") else (oracle,)
    ax = plt.subplots()[1]
    assert plot(*given, ax=ax) is ax
    assert ax.has_data()
    assert [plot(*given, width=width).figure.get_figwidth() for width in ("single", "double")] == [3.3, 6.9]
    assert dict(mpl.rcParams) == before


def test_the_lines_are_the_rewards(oracle):
    line = rl.plots.turn_rewards(oracle, "demo0003", rollouts=["sloppy"]).lines[0]
    assert list(line.get_ydata()) == list(oracle["demo0003", "sloppy"])


def test_users_text_stays_text_and_pdfs_suit_journals(tmp_path):
    scores = scored(
        *(
            (
                rollout(
                    f"00{d}",
                    AWKWARD + name,
                    [f"={AWKWARD} $", "NA"],
                    source=AWKWARD + name,
                    **{AWKWARD: value},
                ),
                [value, d],
            )
            for d in range(2)
            for name, value in (("$", 1), ("", 0))
        )
    )
    pictures = save_figures(figure_tables(scores), tmp_path)
    assert len(pictures) == 7
    assert read_table(tmp_path / "transcript.csv")["response"][:2].tolist() == [f"={AWKWARD} $", "NA"]
    for picture in pictures:
        pdf = picture.with_suffix(".pdf").read_bytes()
        assert b"/FontFile2" in pdf
        assert b"/Type3" not in pdf
        assert b"/CreationDate" not in pdf


def test_the_projects_figures_redraw_without_torch(tmp_path):
    figures = ROOT / "figures"
    shutil.copytree(
        figures, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.p??", "*.tex", "*.md")
    )
    code = "import sys; from rewardlab.cli.commands import main; sys.exit(main() or 'torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, "redraw", tmp_path], check=True)
    kept, drawn = (
        {path.relative_to(top).as_posix() for path in top.glob("*/*")} for top in (figures, tmp_path)
    )
    assert drawn == kept
    index = (figures / "README.md").read_text(encoding="utf-8")
    assert [
        name for name in kept if name.endswith((".png", ".md")) and name.rpartition(".")[0] not in index
    ] == []


TABLE = pd.DataFrame(
    {"a_name": [AWKWARD, "[x]"], "value": [0.5, None], "low": [-0.25, None], "high": [1, None]}
)


def test_markdown_by_hand():
    assert to_markdown(TABLE.iloc[1:]) == "| a_name | value |\n| --- | --- |\n| \\[x\\] | undefined |\n"
    assert "0.500 (−0.250, 1.000)" in to_markdown(TABLE)


def test_a_gap_in_a_stored_table_is_one_dash(tmp_path):
    save_figures({"table-gaps": TABLE.assign(a_name=["a", "b"])}, tmp_path)
    rows = (tmp_path / "table-gaps.md").read_text(encoding="utf-8").splitlines()[2:]
    assert rows == ["| a | 0.500 (−0.250, 1.000) |", "| b | – |"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_the_latex_compiles(tmp_path):
    tables = [
        to_latex(TABLE),
        *(path.read_text(encoding="utf-8") for path in (ROOT / "figures").glob("*.tex")),
    ]
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "t.tex").write_text("\n\n".join([start, *tables, r"\end{document}"]), encoding="utf-8")
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "t.tex"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-1000:]


def test_the_bars_are_the_strongest_weights():
    weights = pd.DataFrame({"feature": list("abcd"), "weight": [2, 0.5, -1, -3], "tasks": [1, 100, 100, 100]})
    ax = rl.plots.weights(weights, most=1)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["b", "d"]
    assert [bar.get_width() for bar in ax.patches] == [0.5, -3]
