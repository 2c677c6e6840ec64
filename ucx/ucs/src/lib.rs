//! Services: status, configuration, logging, time and foreign memory.
