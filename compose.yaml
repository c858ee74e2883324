# Foldline on Redis, in front of OpenAI:  docker compose up
# In front of a local model instead:      FOLDLINE_UPSTREAM=http://ollama:11434/v1 docker compose --profile ollama up
#                                         docker compose exec ollama ollama pull llama3.2

services:
  foldline:
    build: .
    ports: ["127.0.0.1:8480:8480"]
    environment:
      FOLDLINE_STORE: redis://redis:6379/0
      FOLDLINE_UPSTREAM: ${FOLDLINE_UPSTREAM:-}
      FOLDLINE_BUDGET: ${FOLDLINE_BUDGET:-}
      FOLDLINE_ADMIN_KEY: ${FOLDLINE_ADMIN_KEY:-}
    volumes: ["foldline:/data"]
    depends_on:
      redis: {condition: service_healthy}
    stop_grace_period: 135s  # Longer than Foldline's stop_grace, so that streams finish.
    restart: unless-stopped

  redis:
    image: redis:7-alpine
    # Each write is on disk before Redis answers, and nothing is evicted.
    command: [redis-server, --appendonly, "yes", --appendfsync, always, --maxmemory-policy, noeviction]
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s
    restart: unless-stopped

  ollama:
    image: ollama/ollama
    profiles: [ollama]
    volumes: ["ollama:/root/.ollama"]
    restart: unless-stopped

volumes:
  foldline:
  redis:
  ollama:
