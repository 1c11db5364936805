"""perdure's own HTTP API, in LifeOS's shapes where LifeOS has the route."""
