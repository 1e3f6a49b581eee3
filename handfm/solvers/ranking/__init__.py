"""The ranking solver: a two-tower FM, trained on implicit feedback with a sampled softmax."""
