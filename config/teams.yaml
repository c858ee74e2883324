# Many teams, several providers. Callers use team keys, and the providers' keys stay here.

host: 0.0.0.0
store: ${REDIS_URL:-redis://localhost:6379/0}
admin_key: ${FOLDLINE_ADMIN_KEY}

upstream: https://api.openai.com/v1  # For any model that is not named below.
upstream_key: ${OPENAI_API_KEY}
budget: 32000

summary:
  model: gpt-5-mini
  instructions: Keep order numbers and the customer's contact details.

models:  # The first match wins.
  - name: llama*
    upstream: http://localhost:11434/v1
    price: {input: 0, output: 0}  # Dollars a million tokens. Under a cap, a model with no price is refused.
  - name: claude
    litellm: {model: anthropic/claude-sonnet-4-5, api_key: "${ANTHROPIC_API_KEY}"}
  - name: eu-*  # Azure deployments with these names.
    upstream: https://my-resource.openai.azure.com/openai/v1
    key: ${AZURE_OPENAI_KEY}
    window: 128000

teams:  # A team's conversations outlive its keys: add the new key, then remove the old.
  - name: support
    keys: ["${SUPPORT_KEY}"]
    budget: 8000
    models: [gpt-5-mini, claude]
    rpm: 600
    cap: {usd: 50, per: month}
    user_cap: {usd: 1, per: day}  # Its requests must then carry X-User-Id.
  - name: research
    keys:
      - ${RESEARCH_KEY}
      - {key: "${REVIEWER_KEY}", name: reviewer, write: false, approve: true}
    facts: true  # Remember what each X-User-Id says about themselves.

approvals:  # A person decides before these calls reach the client.
  tools: [refund, "delete_*"]

allowed_origins: [https://support.example.com]
