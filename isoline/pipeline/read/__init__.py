"""Readers: from files as people save them to Arrow batches of typed events. None of them imports Beam."""
