"""Every benchmark in one table: `python -m benchmarks [--quick] [--data FOLDER]`."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from benchmarks import beam, classifier, detector, drift, files, quality, report, watch
from benchmarks.harness import Row, print_table


def rows(quick: bool, data: Path | None) -> Iterator[Row]:
    parts = {
        "Detector": lambda: detector.measure(quick),
        "Quality": lambda: quality.measure(quick, data, None if quick else Path("docs/figures/peers.png")),
        "Drift": lambda: drift.measure(quick, data),
        "Classifier": lambda: classifier.measure(quick),
        "Beam": lambda: beam.measure(quick),
        "isoline run": lambda: files.measure(quick),
        "isoline watch": lambda: watch.measure(quick),
        "isoline report": lambda: report.measure(quick),
    }
    for title, measure in parts.items():
        yield Row(f"**{title}**", "")
        yield from measure()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small inputs, to see that it runs")
    parser.add_argument("--data", type=Path, help="the folder of public data sets")
    print_table(rows(**vars(parser.parse_args())))
