"""The tools and scenes of `toolpool demo`."""
