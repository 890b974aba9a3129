"""From events to records, key by key. Beam batch, Beam streaming and `watch` all run this code."""
