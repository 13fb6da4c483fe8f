"""What every method is built on: geometry, features, layers, kernels, batching and pytrees."""
