//! What can go wrong while moving bytes.

/// The result of a transport's call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, in words for the user. The layers above add the rank and the call.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The transport cannot start in this process.
    #[error("the {transport} transport cannot start: {cause}; {remedy}")]
    Unavailable {
        /// The transport's name, as `WEFT_TRANSPORT` spells it.
        transport: &'static str,
        /// What failed.
        cause: String,
        /// What the user can do.
        remedy: String,
    },
    /// A peer cannot be reached, or can no longer be.
    #[error("{0}")]
    Unreachable(String),
    /// A peer's process has exited, or has been killed.
    #[error("its process has ended")]
    Ended,
    /// A registration, get or put was refused. The link still carries packets.
    #[error("{0}")]
    Refused(String),
}
