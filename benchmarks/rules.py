"""What each of the detector's rules buys: `python -m benchmarks.rules DATA [RULE ...]`.

A rule is switched off by giving its constants values at which it never acts. Each takes about twenty
seconds, so `make bench` leaves this out.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

from benchmarks import dials
from benchmarks.harness import Row, median_seconds, print_table
from tests.streams import normal

_NEVER = 1e18

# The constants of isoline/kernels/detector/tuning.py that switch each rule off.
SWITCHES: dict[str, dict[str, float]] = {
    "running-totals": {"RISES_OF_A_TOTAL": _NEVER},
    "tick-floor": {"TICK_SCALE": 0.0},
    "cycle-tolerance": {"CYCLE_TOLERANCE": _NEVER},
    "visits-to-change": {"VISITS_TO_CHANGE": 1.0},
    "momentum": {"MOMENTUM": 0.0},
    "disagreement": {"SMALL_DISAGREEMENT": _NEVER},
    "wild-slots": {"SMALL_HABIT": _NEVER},
    "idle-times": {"IDLE_REACH": 1 / _NEVER},
    "job-noise": {"JOB_NOISE": 0.0},
    "worst-error": {"WORST_ERROR": _NEVER},
    "other-views": {"OTHER_VIEWS": 0.0},
    "collapse": {"COLLAPSE": 0.0},
    "stuck": {"STUCK_EVENTS": _NEVER},
    "stuck-habit": {"STUCK_HABIT": 0.0},
    "clipping": {"CLIP_SCALES": _NEVER},
    "mean-excess": {"MEAN_EXCESS": 0.0},
    "spread-floor": {"SPREAD_FLOOR": 0.0},
    "wander-floor": {"WANDER_FLOOR": 0.0},
    "farthest-peak": {"FARTHEST": _NEVER},
    "flat-features": {"FLAT_HABIT": _NEVER},
    "farthest-blips": {"YOUNG_BLOCKS": _NEVER},
    "echo": {"ECHO": 0.0},
    "new-cycle-fade": {"NEW_CYCLE_FADE": 1.0},
    "cautious-tails": {"CERTAINTY": 1e6},
    "fading-tails": {"WARP_HALF_LIFE": _NEVER},
    "holding-back": {"SUSPECT_ABOVE": _NEVER},
    "leap": {"LEAP": _NEVER},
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
    "mild-shifts": {"MILD_SHIFT": _NEVER},
    "crowding": {"CROWDING": 0.0},
    "forgiveness": {"FORGIVEN_EPISODES": 0.0},
    "held-urgency": {"HELD_URGENCY": 0.0},
    "rest": {"REST_FROM": _NEVER},
    "unfitted-rows": {"UNFITTED_SHARE": 0.0},
    "run-evidence": {"RUN_EVIDENCE": _NEVER},
    "stale-past": {"STALE_EXCESS": _NEVER},
}


def measure(data: Path, rules: list[str]) -> Iterator[Row]:
    dials.install()
    from benchmarks import kinds, metrics, peers, quality  # They import the models.

    collections, usual, table = metrics.read_collections(data), {}, normal(100_000)
    for case, constants in {"every rule on": {}, **{f"without {r}": SWITCHES[r] for r in rules}}.items():
        dials.turn(**constants)
        results = {name: metrics.page_all(each, metrics.DEFAULT_RATE) for name, each in collections.items()}
        nab = metrics.Paged.total(metrics.page_all(collections["nab"], 3e-3))
        errors = {name: each.missed + each.false_pages for name, each in kinds.outcomes().items()}
        microseconds = median_seconds(peers.isoline_blocks(table), 1) / len(table) * 1e6
        usual = usual or errors
        worst = max(errors, key=lambda name: errors[name] - usual[name])
        figures = [
            f"F1 {metrics.mean_f1(results):.3f}",
            f"NAB at 0.003 {nab.nab_score:.1f}",
            "SKAB ROC-AUC {:.3f} and F1 {:.3f}".format(*quality.valve_figures(data)),
            f"{microseconds:.1f} µs",
            f"errors on the kinds {sum(errors.values())}",
        ]
        if errors[worst] > usual[worst]:
            figures.append(f"most of all {worst} (+{errors[worst] - usual[worst]})")
        yield Row(case, ", ".join(figures))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of public data sets")
    parser.add_argument("rules", nargs="*", default=list(SWITCHES), help=f"any of {', '.join(SWITCHES)}")
    print_table(measure(**vars(parser.parse_args())))
