//! Contexts, workers, endpoints and the protocols between them.
