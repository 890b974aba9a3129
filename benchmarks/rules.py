"""What each of the detector's rules buys: `python -m benchmarks.rules DATA [RULE ...]`.

A rule is switched off by giving its constants values at which it never acts. Numba compiles constants in, so
each rule gets a new process and an empty cache. That takes a minute a rule, so `make bench` leaves it out.
"""

import argparse
import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks.harness import Row, print_table

_NEVER = 1e18

# The constants of isoline/kernels/detector/tuning.py that switch each rule off.
SWITCHES: dict[str, dict[str, float]] = {
    "running-totals": {"RISES_OF_A_TOTAL": _NEVER},
    "tick-floor": {"TICK_SCALE": 0.0},
    "cycle-tolerance": {"CYCLE_TOLERANCE": _NEVER},
    "visits-to-change": {"VISITS_TO_CHANGE": 1.0},
    "wild-slots": {"HABIT_EDGES": _NEVER},
    "job-noise": {"JOB_NOISE": 0.0},
    "worst-error": {"WORST_ERROR": _NEVER},
    "follow-margin": {"FOLLOW_BELOW": 1.0},
    "other-views": {"OTHER_VIEWS": 0.0},
    "stuck-habit": {"STUCK_HABIT": 0.0},
    "clipping": {"CLIP_SCALES": _NEVER},
    "mean-excess": {"MEAN_EXCESS": 0.0},
    "spread-floor": {"SPREAD_FLOOR": 0.0},
    "wander-floor": {"WANDER_FLOOR": 0.0},
    "farthest-peak": {"FARTHEST": _NEVER},
    "echo": {"ECHO": 0.0},
    "new-cycle-fade": {"NEW_CYCLE_FADE": 1.0},
    "cautious-tails": {"CERTAINTY": 1e6},
    "fading-tails": {"WARP_HALF_LIFE": _NEVER},
    "holding-back": {"SUSPECT_ABOVE": _NEVER},
    "lean": {"LEAN": -_NEVER},
    "lasting-runs": {"ESTABLISHED": _NEVER},
    "jump-back": {"JUMP_BACK": _NEVER},
    "taught-start": {"TAUGHT_EVENTS": 0},
    "young-patience": {"PATIENCE_PER_AGE": _NEVER},
    "early-glitch": {"EARLY_GLITCH": _NEVER},
    "hushed-tails": {"HUSHED_EVENTS": _NEVER},
    "trivial-step": {"TRIVIAL_STEP": 0.0},
    "noisier-normal": {"NOISIER": _NEVER},
    "youth": {"YOUTH": 0.0},
    "forgiveness": {"FORGIVEN_EPISODES": 0.0},
    "held-urgency": {"HELD_URGENCY": 0.0},
    "rest": {"REST_FROM": _NEVER},
    "unfitted-rows": {"UNFITTED_SHARE": 0.0},
    "run-evidence": {"RUN_EVIDENCE": _NEVER},
    "stale-past": {"STALE_EXCESS": _NEVER},
}


def _rate(data: Path, constants: dict[str, float], cache: str) -> tuple[float, float]:
    """Mean F1 and the best NAB score. The imports are late, because they read the cache and the constants."""
    os.environ["NUMBA_CACHE_DIR"] = cache
    from isoline.kernels.detector import tuning

    for name, value in constants.items():
        setattr(tuning, name, type(getattr(tuning, name))(value))
    from benchmarks import metrics

    collections = metrics.read_collections(data)
    results = {name: metrics.page_all(members, metrics.DEFAULT_RATE) for name, members in collections.items()}
    return metrics.mean_f1(results), max(metrics.nab_scores(collections["nab"]).values())


def measure(data: Path, rules: list[str]) -> Iterator[Row]:
    for case, constants in {"every rule on": {}, **{f"without {r}": SWITCHES[r] for r in rules}}.items():
        with tempfile.TemporaryDirectory() as cache, ProcessPoolExecutor(1, get_context("spawn")) as process:
            f1, nab_score = process.submit(_rate, data, constants, cache).result()
        yield Row(case, f"mean F1 {f1:.3f}, best NAB score {nab_score:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of public data sets")
    parser.add_argument("rules", nargs="*", default=list(SWITCHES), help=f"any of {', '.join(SWITCHES)}")
    print_table(measure(**vars(parser.parse_args())))
