"""The models that `auto` tries on tables and embeddings. `config/registry.py` lists them."""
