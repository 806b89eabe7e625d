//! Datasets, and shuffled batches of them.
