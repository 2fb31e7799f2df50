# LibriSpeech: a BLSTM over characters. It is sized for a GPU, and untuned.
version: 1
data:
  kind: librispeech
  train: train-clean-100  # each of these three may list several splits
  dev: dev-clean
  test: test-clean
model:
  layers: 5
  hidden: 512
training:
  budget: 400  # padded seconds a batch
  epochs: 40
