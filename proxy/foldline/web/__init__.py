"""HTTP only: who is calling, the model endpoints, and /api."""
