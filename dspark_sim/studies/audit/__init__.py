"""Is a policy lossless?"""
