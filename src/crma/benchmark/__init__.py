"""Each domain as the target in turn, for several methods and seeds: the paper's evaluation."""
