"""What a turn is told beyond its conversation: context providers, and the built-in one that keeps users' facts."""
