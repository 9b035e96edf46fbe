"""fedfault beside what a competent user would write, on synthetic data, in one run.

    python benchmarks/run.py [--json] [NAME...]

A ratio is the peer's time over ours. Each benchmark checks that the two outputs agree.
Those that deploy need nginx.
"""

import json
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from bayesian import bayes_predict, bayes_step
from pooling import exact, predict
from recordings import features, read_text
from specialists import inference, specialists
from stock_flower import deployed_round, simulation, time_to_model


def main() -> None:
    known = (
        features,
        read_text,
        exact,
        predict,
        inference,
        simulation,
        deployed_round,
        time_to_model,
        specialists,
        bayes_step,
        bayes_predict,
    )
    benchmarks = {each.__name__.replace("_", "-"): each for each in known}
    results = []
    for name in [word for word in sys.argv[1:] if word != "--json"] or benchmarks:
        with TemporaryDirectory() as folder:
            os.environ["FEDFAULT_CACHE"] = f"{folder}/cache"
            theirs, ours = benchmarks[name](Path(folder))
        results.append({"name": name, "ratio": round(theirs / ours, 2)})
        line = f"{name:14} peer {theirs:8.3g} s  fedfault {ours:8.3g} s   ratio {theirs / ours:.1f}"
        print(line, file=sys.stderr if "--json" in sys.argv else sys.stdout, flush=True)
    if "--json" in sys.argv:
        print(json.dumps(results))


if __name__ == "__main__":
    main()
