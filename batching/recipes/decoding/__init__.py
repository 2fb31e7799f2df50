"""From a model's scores to words, and from words to error rates."""
