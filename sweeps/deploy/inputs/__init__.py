"""How a saved model reads a new site and encodes its inputs.

A `SiteReader` turns files or Python objects into batches of arrays, and needs no torch. An
`Exporter` says what a model must store to encode those arrays, and builds the module that does.
"""

from benchmark.inputs.images import Images
from benchmark.inputs.samples import Samples
from benchmark.inputs.tables.rows import Rows
from benchmark.inputs.tables.texts import Texts
from sweeps.deploy.inputs.image_reader import ImageReader
from sweeps.deploy.inputs.reader import SiteReader
from sweeps.deploy.inputs.table_reader import TableReader, TextReader

_READERS: dict[type[Samples], type[SiteReader]] = {
    Images: ImageReader,
    Rows: TableReader,
    Texts: TextReader,
}


def site_reader_for(template: Samples) -> SiteReader:
    """Return a reader that gives a site the input type and the preprocessing of these samples.

    `template` stands for the inputs that the model was trained on, and may itself hold no items.
    """
    return _READERS[type(template)](template)
