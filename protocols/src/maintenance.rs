//! The operations on the store as a whole.
