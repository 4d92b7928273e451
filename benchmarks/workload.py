"""The settings that graphmill and every peer share. Imported in all environments, so it imports nothing."""

FANOUT = [15, 10, 5]  # from the seeds outward
BATCH_SIZE = 1024
LAYERS = len(FANOUT)
HIDDEN = 256
HEADS = 4
DROPOUT = 0.5
LEARNING_RATE = 0.003
FEATURES = 100
CLASSES = 47
TRAIN_SHARE = 0.08
VAL_SHARE = 0.02
