import base64
import io
import re

import numpy as np
import pytest
from PIL import Image

from selection.report import render
from sweeps.running import run_sweeps
from tests.sweeping import plan, sweep_here

SWEEP = ["algorithms=ERM", "hparams.lr=0.01", "seeds=0", "targets=U", "steps=11"]


def shown(html):
    """By row of the data set."""
    found = re.findall(r'image/jpeg;base64,([^"]*)">.*?, sample (\d+)', html, re.DOTALL)
    return {int(row): Image.open(io.BytesIO(base64.b64decode(image))) for image, row in found}


@pytest.mark.slow
def test_a_sweeps_page_shows_its_errors_images_until_they_are_left_out(tmp_path):
    sweep = sweep_here(tmp_path, *SWEEP)
    page = sweep.folder.path / "report.html"
    run_sweeps([sweep])
    images = shown(page.read_text())
    assert len(images) == 8
    for row, image in images.items():
        distances = np.abs(sweep.dataset.pixels - np.asarray(image, float)).sum(axis=(1, 2, 3))
        assert distances.argmin() == row
    assert shown(render([sweep.folder.table()], "html", thumbnails=False)) == {}

    run_sweeps([plan(tmp_path, *SWEEP, "thumbnails=false")])
    assert ("predicted as" in page.read_text(), ", sample " in page.read_text()) == (True, False)
    assert (shown(page.read_text()), sweep.folder.thumbnails_path.exists()) == ({}, False)
    run_sweeps([sweep])
    assert shown(page.read_text()).keys() == images.keys()
