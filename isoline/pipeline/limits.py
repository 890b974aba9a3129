"""Limits on input. The models' own limits are in `isoline.models.options`."""

MAX_LINE_BYTES = 8 << 20
MAX_COLUMNS = 10_000

MAX_JOB_BYTES = 256 << 10
MAX_YAML_DEPTH = 32
MAX_YAML_ALIASES = 100
MAX_YAML_VALUES = 20_000  # With every alias written out.
