# AN4: a BLSTM over phones, after convolutions.
version: 1
data:
  kind: an4
features:
  mels: 40
model:
  tokens: phones  # from the corpus's dictionary
  stack: 4  # 40 ms a step
  channels: 32
  blocks: 6
  layers: 1
  hidden: 96
  normalise: true
  dropout: 0.12
augment:
  band_masks: 2
  band_width: 6
  time_masks_per_second: 1
  time_width: 0.12
  speeds: 0.86,0.93,1,1.07,1.14  # an epoch has each utterance at each speed
training:
  batch_size: 8
  epochs: 7
  learning_rate: 0.003
  warmup: 0.1
decoding:
  beam: 50  # with a trigram model of the training transcripts, and weights tuned on dev
