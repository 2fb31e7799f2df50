# What the recipe digits runs without a corpus. These digits are not real speech.
version: 1
data:
  kind: digits
  train_strings: 800
  dev_strings: 100
  test_strings: 100
features:
  sample_rate: 8000
  mels: 24
model:
  tokens: words
  stack: 4  # 40 ms a step
  layers: 2
  hidden: 64
  dropout: 0.0
augment:
  band_masks: 1
  band_width: 4
  time_masks_per_second: 1
  time_width: 0.08
training:
  batch_size: 16
  epochs: 5
  learning_rate: 0.006
