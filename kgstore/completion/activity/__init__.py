"""The task `activity`: recommend the label of a node in a process model.

The *repository* is the set of stored process models. A *draft* is a model with one *target* node whose label is
requested. A *family* is a group of near-duplicate models, which counts once as support. A *precedent* is a repository
node whose neighbourhood resembles the target's.

`task` is the entry point, and `ranker` and `rules` are the two methods. `missing_steps` and `same_steps` make further
predictions about finished models.
"""
