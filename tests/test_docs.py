"""Every Python example in the docs runs, and the API page is complete."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import toast

ROOT = Path(__file__).parents[1]
EXAMPLES = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE))
}


@pytest.mark.parametrize("page", EXAMPLES)
@pytest.mark.filterwarnings(
    "ignore:.*zarr v(2|3)", "ignore:FigureCanvasAgg is non-interactive", "ignore::ResourceWarning"
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for block in EXAMPLES[page]:
        exec(compile(block, page, "exec"), names)
    plt.close("all")


def test_api_page_lists_every_function():
    listed = set(re.findall(r"^   toast\.(\w+\.\w+)$", (ROOT / "docs/api.md").read_text("utf-8"), re.MULTILINE))
    modules = ("tl", "pp", "get", "pl", "metrics", "datasets")
    assert listed == {f"{module}.{name}" for module in modules for name in getattr(toast, module).__all__}
