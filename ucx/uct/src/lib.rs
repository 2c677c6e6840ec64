//! The transport contract and the built-in transports.
