"""The one training loop, and what it trains: encoders, and networks on cached vectors."""
