"""Run a model's tool calls on a pool of workers."""
