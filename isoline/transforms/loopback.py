"""Keep a local run's ports off the network."""

from isoline.transforms.beam_internals import loopback_only as loopback_only
