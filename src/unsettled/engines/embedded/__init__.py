"""The Transformers engine: continuous batching over a prefix cache, on a CPU or one GPU."""
