# One person, a local model: foldline serve --config config/local.yaml

upstream: http://localhost:11434/v1  # Ollama. llama.cpp and vLLM work the same way.

# With no budget, Foldline asks the server for the model's window and leaves room for the reply.
# budget: 6000

summary:
  deadline: 2m  # A model on a CPU is slow; rather wait than fall back to excerpts.
