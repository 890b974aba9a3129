"""Job files, sources, sinks, the command line and the report."""
