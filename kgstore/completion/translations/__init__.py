"""Activity recommendation as link prediction (Amiri Elyasi et al. 2024), and that paper's baseline RLRecommender.

A *translation* converts process models into triples. A method of the task `link` then predicts the missing
`kg:hasLabel` triple of a node.
"""
