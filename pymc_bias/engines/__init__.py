"""Ways to score and fit models, one to a folder, behind `protocol.Engine`."""
