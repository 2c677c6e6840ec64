//! Memory events.
