//! What every entry runs in.

pub mod collective;
