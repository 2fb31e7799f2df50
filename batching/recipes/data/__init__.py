"""From audio to the padded batches that a model reads."""
