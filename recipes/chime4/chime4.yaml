# CHiME-4: a BLSTM over characters. It is sized for one GPU, and untuned.
version: 1
data:
  kind: chime4
  train_channels: all  # or numbers, such as 1,3,5
  test_channels: 1ch  # the 1-channel track
model:
  layers: 4
  hidden: 320
training:
  budget: 300  # padded seconds a batch
  epochs: 30
