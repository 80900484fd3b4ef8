"""The model average: the posterior over all subsets of terms."""
