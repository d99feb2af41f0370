"""OpenAI's Responses API. Nothing is stored, so each request carries the whole conversation."""
