"""perdure's HTTP API. Routes that LifeOS also has use LifeOS's JSON formats."""
