"""HTTP only: who is calling, the model endpoints, /api, /mcp and the console."""
