"""What the commands do with the estimators: runs, plans, evaluations and predictions."""
