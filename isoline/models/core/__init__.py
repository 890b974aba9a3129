"""What the estimators share: features, context and the sample."""
