"""From the samples of a recording to the features of its windows."""
