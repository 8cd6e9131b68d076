"""Run by AutoGluon's own Python, with the data's folder and the sets' names. It prints JSON."""

import json
import sys
import tempfile
import time
from pathlib import Path

from autogluon.tabular import TabularPredictor
from sets import NUMBERS, each_site, score

SECONDS = 30

for name in sys.argv[2:]:
    for site, x, y, _, new, truth in each_site(Path(sys.argv[1]), name):
        with tempfile.TemporaryDirectory() as folder:
            start = time.process_time()
            how = {"problem_type": "regression", "eval_metric": "mae"} if name in NUMBERS else {}
            predictor = TabularPredictor("label", path=folder, verbosity=0, **how)
            predictor.fit(x.assign(label=y), time_limit=SECONDS, num_cpus=1)
            found = score(name, predictor.predict(new), truth)
            row = {"dataset": name, "site": site, "method": "AutoGluon", "score": found}
            print(json.dumps(row | {"seconds": time.process_time() - start}), flush=True)
