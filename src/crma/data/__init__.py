"""The three forms of the data, and the batches that are drawn from the last.

A `RawDomain` has cells and paths as the user gave them. A `DomainData` has the same samples as
arrays. An `AdaptationData` has the sources and the unlabelled target of one run or fold.
"""
