# Five hours of audiobooks: a BLSTM over characters, after convolutions.
version: 1
data:
  kind: librispeech-mini
features:
  mels: 40
model:
  tokens: characters
  stack: 4  # 40 ms a step
  channels: 16
  blocks: 10
  layers: 1
  hidden: 96
  normalise: true
  dropout: 0.0
augment:
  band_masks: 2
  band_width: 6
  time_masks_per_second: 0.7
  time_width: 0.2
  speeds: 0.9,1,1.1  # an epoch has each utterance at each speed
training:
  strategy: auto+spread
  batch_size: 8
  epochs: 18
  learning_rate: 0.004
  warmup: 0.1
decoding:
  beam: 200
  lm_weight: 1.25
  word_score: -0.5
