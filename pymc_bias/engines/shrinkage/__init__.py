"""R2D2 and horseshoe priors."""
