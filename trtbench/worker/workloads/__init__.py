"""What a worker measures: a model that is ready for requests, in a closed loop or under traffic."""
