"""Training runs: samples, augmentation, devices and checkpoints."""
