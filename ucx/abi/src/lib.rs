//! The C types and constants of the UCX API.
