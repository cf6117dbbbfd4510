"""The task `next-event`: predict the next activity of a running case.

An *outcome* is what can follow an event: one of the known activities, or the end of the case. The method `rules` is an
n-gram model over the last activities of the case. The method `ranker` corrects its probabilities with boosted trees.
"""
