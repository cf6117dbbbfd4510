"""The tasks about the cases of event logs: predicting the next event, and recommending a connector."""
