# AN4, short enough to train many times over in a study.
version: 1
data:
  kind: an4
features:
  mels: 40
model:
  tokens: phones  # from the corpus's dictionary
  stack: 4  # 40 ms a step
  channels: 12
  blocks: 2
  layers: 1
  hidden: 48
  normalise: true
  dropout: 0.0
augment:
  band_masks: 1
  band_width: 6
  time_masks_per_second: 1
  time_width: 0.12
training:
  batch_size: 8
  epochs: 8
  learning_rate: 0.006
  warmup: 0.1
decoding:
  beam: 50
  lm_weight: 1.0  # fixed, so that a study's runs decode alike
  word_score: 0.0
