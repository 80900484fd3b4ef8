"""Is the best of many models really better?"""
