"""`kg.check`, `kg.time` and `kg.compare`, with their options, results and process isolation."""
