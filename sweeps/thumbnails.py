"""Keep the images of the mistakes that a study's page shows, since a report has no data set."""

import io
from contextlib import suppress

from PIL import Image

from benchmark.data.cache import resized
from benchmark.data.dataset import Dataset
from benchmark.data.images import UnreadableImageError
from benchmark.store.candidates import CandidateTable
from benchmark.store.thumbnails import remove_thumbnails, write_thumbnails
from selection.report import summarise
from selection.report.mistakes import mistakes_of
from selection.report.options import Options
from sweeps.planning import Sweep

_SIDE = 112


def renew_thumbnails(sweep: Sweep, table: CandidateTable) -> None:
    config, images = sweep.config, {}
    if not config.thumbnails:
        remove_thumbnails(sweep.folder)
        return
    if sweep.dataset.values is None:
        (summary,) = summarise([table], Options(metric=config.metric, members=config.members))
        for row in (error.row for each in mistakes_of(summary) for error in each.most_confident):
            with suppress(UnreadableImageError):
                images[row] = _thumbnail(sweep.dataset, row)
    write_thumbnails(sweep.folder, images)


def _thumbnail(dataset: Dataset, row: int) -> bytes:
    # Tiny images keep their pixels, which the page enlarges without a blur.
    side = _SIDE if dataset.pixels is None else min(_SIDE, dataset.pixels.shape[1])
    image, file = Image.fromarray(resized(dataset, side, row)[0]), io.BytesIO()
    image.save(file, "JPEG", quality=90, subsampling=0)
    return file.getvalue()
