"""Predicting one property of a resource from its text, its own values and its graph features.

`model` is what the tasks `field`, `template` and `complexity` share: a `classifier` or a `regressor`, with evidence.
`task` defines the task `field`, `data` its training data, and `method` its methods.
"""
