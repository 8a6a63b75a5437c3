"""The training loop, and what it trains: encoders, and small networks on cached vectors."""
