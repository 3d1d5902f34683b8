import nbclient
import nbformat
import pytest

from test.support.processes import ROOT

CELLS = [
    "from tinyfeed import load, fit\nfrom test.support.runs import RECIPE\ndata = load('sample', size=8)\ndata",
    *["fit(data, recipe=RECIPE, classes=['<i>', *data.classes[1:]], out='run', overwrite=True)"] * 2,
]


@pytest.mark.slow
def test_a_real_kernel_shows_summaries_and_one_bar(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS)))
    cells = nbclient.execute(notebook, kernel_name="python3").cells
    shown = [next(out.data["text/html"] for out in cell.outputs if "data" in out) for cell in cells]
    assert "4,000 train" in shown[0] and shown[0].count("<img") == 60
    for cell, html in zip(cells[1:], shown[1:], strict=True):
        assert "95% interval" in html and "<svg" in html and "&lt;i&gt;" in html
        lines = "".join(out.text for out in cell.outputs if "text" in out).split("\n")
        assert sum("training:" in line for line in lines) == 1
