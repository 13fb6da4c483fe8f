"""What the methods share: training samples, stages, the appearance encoder, SDM and the confidence."""
