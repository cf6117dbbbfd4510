"""The task `connector`: recommend the connector that can automate a recording.

A *recording* is a case whose events, or *steps*, are a user's actions on a desktop. A *connector* is an integration
with one application, such as mail or a spreadsheet, that an automation can call in place of those actions. Training
recordings have a connector label on each step or on the whole case. One recording can involve several connectors.
"""
