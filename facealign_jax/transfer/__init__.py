"""Transfer: a user's landmarks from a trained model's, learned from few faces."""
