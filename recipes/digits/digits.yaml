# Connected digits in white noise, from the Free Spoken Digit Dataset.
version: 1
data:
  kind: digits
features:
  sample_rate: 8000
  mels: 24
model:
  tokens: words
  stack: 4  # 40 ms a step
  layers: 2
  hidden: 96
  dropout: 0.0
augment:
  band_masks: 1
  band_width: 4
  time_masks_per_second: 1
  time_width: 0.08
training:
  batch_size: 16
  epochs: 10
  learning_rate: 0.004
