"""What the API server would refuse, worked out with no cluster. Each check yields `Refusal`s."""
