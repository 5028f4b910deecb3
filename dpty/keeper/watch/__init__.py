"""What the keeper knows of the agent in its session, and what it does about that."""
