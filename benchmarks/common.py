"""What the benchmarks share: timing, printing and the public data sets."""

import argparse
import time
from pathlib import Path

import pandas as pd

# File and response. None of these files is shipped; docs/replication.md says where they are from.
REAL_DATA = {
    "Sonar": ("sonar.csv", "Class"),
    "Ionosphere": ("ionosphere.csv", "Class"),
    "Heart": ("heart_spectf.csv", "OVERALL_DIAGNOSIS"),
    "Crime": ("crime_1992x102.csv", "log_violentPerPop"),
}
PUBLISHED = {"rule": "corrected", "estimates": "refit"}


def data_folder(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="folder with the public data sets")
    return parser.parse_args().data


def read_real(folder, name):
    """The table, with the response as `y` and two labels as 0 and 1."""
    file, response = REAL_DATA[name]
    table = pd.read_csv(folder / file).rename(columns={response: "y"})
    if table["y"].nunique() == 2:
        table["y"] = pd.factorize(table["y"], sort=True)[0]
    return table


def timed(function):
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def best_time(function, repeats=3):
    """The shortest of a few runs, after one that warms up."""
    function()
    return min(timed(function)[0] for _ in range(repeats))


def report(work, ours, theirs, peer):
    print(f"{work}: {ours:.3g} s; {peer}: {theirs:.3g} s; ratio {theirs / ours:,.1f}", flush=True)


def show(rows, decimals=3):
    print(pd.DataFrame(rows).round(decimals).to_string(index=False), end="\n\n", flush=True)
