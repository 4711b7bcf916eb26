"""Cut sensor recordings into windows with named features, lazily and out of core."""
