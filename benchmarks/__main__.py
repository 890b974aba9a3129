"""Every benchmark in one table: `python -m benchmarks [--quick] [--data FOLDER]`."""

import argparse
from pathlib import Path

from benchmarks.harness import print_table
from benchmarks.suite import all_rows

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small inputs, to see that it runs")
    parser.add_argument("--data", type=Path, help="the folder of public data sets")
    print_table(all_rows(**vars(parser.parse_args())))
