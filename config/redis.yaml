# Several replicas behind a load balancer. Each caller's own provider key is passed on, and owns its conversations.

host: 0.0.0.0
upstream: https://api.openai.com/v1
store: ${REDIS_URL:-redis://localhost:6379/0}  # Also rediss://, redis+sentinel:// and redis+cluster://.
admin_key: ${FOLDLINE_ADMIN_KEY}               # The same on every replica.

budget: 32000
ttl: 30d  # Delete a conversation after 30 days without a turn.

summary:
  model: gpt-5-mini  # A cheaper model on the same upstream.
