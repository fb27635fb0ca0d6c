"""The actor on a GPU: it chooses actions with the learner's kernels, and writes its pages on the device."""
