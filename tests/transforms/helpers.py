"""Running a transform and getting its records back, whichever process made them."""

import json
import tempfile
import uuid
from collections import defaultdict
from pathlib import Path

import apache_beam as beam
import numpy as np
from apache_beam.metrics import MetricsFilter
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing.test_stream import TestStream as Script
from apache_beam.transforms.window import TimestampedValue

from isoline.transforms.loopback import loopback_only
from tests.models.streams import KINDS, START

STREAMING = {"runner": "BundleBasedDirectRunner", "streaming": True}


class Collect(beam.DoFn):
    def __init__(self, folder):
        self.folder = folder

    def start_bundle(self):
        self.lines = []

    def process(self, element):
        self.lines.append(json.dumps(element) + "\n")

    def finish_bundle(self):
        if self.lines:
            Path(self.folder, uuid.uuid4().hex).write_text("".join(self.lines))


class Records(defaultdict):
    def counter(self, name):
        return counter(self.result, name)


def counter(result, name):
    found = result.metrics().query(MetricsFilter().with_namespace("isoline").with_name(name))
    return sum(metric.result or 0 for metric in found["counters"])  # On Prism, 0 comes back as None.


def run(source, transform, kinds=(*KINDS, "rejected"), runner="FnApiRunner", flags=(), **options):
    """`source` is a list of elements or a transform that makes them."""
    pipeline = beam.Pipeline(options=PipelineOptions(list(flags), runner=runner, **options))
    outputs = pipeline | (beam.Create(source) if isinstance(source, list) else source) | transform
    named = [outputs[kind] | f"Name {kind}" >> beam.Map(lambda r, kind=kind: [kind, r]) for kind in kinds]
    records = Records(list)
    with tempfile.TemporaryDirectory() as folder, loopback_only():
        # One sink for all, since DaskRunner runs only what leads to the last step.
        named | beam.Flatten() | beam.ParDo(Collect(folder))
        records.result = pipeline.run()
        records.result.wait_until_finish()
        for path in Path(folder).iterdir():
            for kind, record in map(json.loads, path.read_text().splitlines()):
                records[kind].append(record)
    return records


def stamped(events, stamp=lambda event: event["t"]):
    return [TimestampedValue(event, stamp(event)) for event in events]


def out_of_order(events, disorder=40, bundle=150, seed=0):
    """Bundles of events up to `disorder` seconds out of order, each with the watermark that follows it."""
    arrivals = (
        np.array([event["t"] for event in events])
        + np.random.default_rng(seed).random(len(events)) * disorder
    )
    order = np.argsort(arrivals)
    for start in range(0, len(events), bundle):
        part = order[start : start + bundle]
        yield [events[i] for i in part], max(START, int(arrivals[part[-1]]) - disorder)


def script(steps, coder=None):
    """A TestStream of (timestamped elements, watermark or None) steps, which then ends."""
    stream = Script(coder=coder) if coder else Script()
    for elements, watermark in steps:
        if elements:
            stream.add_elements(elements)
        if watermark is not None:
            stream.advance_watermark_to(watermark)
    return stream.advance_watermark_to_infinity()
