//! What a newcomer does first: following `docs/guide.md`, and getting weft through Cargo.

mod cargo;
mod guide;
