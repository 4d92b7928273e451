import re
import subprocess
import sys
from pathlib import Path

import pytest
from graphs import communities, write_job

ROOT = Path(__file__).parents[2]


def test_the_settings_page_is_what_the_schema_gives():
    script = "import write_settings; print(write_settings.page(), end='')"
    page = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT / "docs" / "scripts", text=True)
    assert (ROOT / "docs" / "settings.md").read_text() == page


@pytest.mark.parametrize("page", ["README.md", "docs/jobs.md"])
def test_the_python_examples_run(page):
    Path("papers.yaml").symlink_to(write_job(communities(), "train: {epochs: 1}"))
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)), names)
    assert names["result"].metrics["test"]["accuracy"] > 0
