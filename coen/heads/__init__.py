"""The closed-form classifiers that turn features into label probabilities."""
