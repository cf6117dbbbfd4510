"""The prediction tasks for support tickets: a ticket's complexity, its answer template, and similar past tickets.

`task` defines the three tasks and `history` their training data. The methods are in `supervised`,
`rule_based_complexity`, `majority` and `similar`.
"""

DEFAULT_MENU_SIZE = 5  # the number of templates, and of similar tickets, in a triage answer
