# The data of librispeech-mini: a BLSTM over characters, on Whisper's frozen encoder.
version: 1
data:
  kind: librispeech-mini
features:
  encoder: openai/whisper-tiny  # or another Whisper, by its name on the model hub or its folder
model:
  tokens: characters
  stack: 2  # 40 ms a step
  layers: 1
  hidden: 128
  normalise: true
  dropout: 0.1
augment:
  band_masks: 2  # here a band is one of the encoder's outputs
  band_width: 40
  time_masks_per_second: 0.5
  time_width: 0.12
training:
  strategy: random+packed
  batch_size: 8
  epochs: 12
  learning_rate: 0.003
  warmup: 0.1
decoding:
  beam: 100
