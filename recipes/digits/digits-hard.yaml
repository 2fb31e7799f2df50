# Connected digits in heavy noise, tested on a new speaker.
version: 1
data:
  kind: digits
  train_strings: 2000
  dev_strings: 300
  test_strings: 600
  noise: coloured,babble
  lowest_snr: 0  # dB
  highest_snr: 10
  test_speaker: yweweler  # kept out of training and dev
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
  epochs: 10
  learning_rate: 0.004
