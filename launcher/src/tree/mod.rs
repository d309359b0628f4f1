//! The tree that joins the launcher to the proxies.
//!
//! ```text
//! launcher ─┬─ relay of host 0 ─┬─ proxy of host 0
//!           │                   ├─ proxy of host 1
//!           │                   └─ proxy of host 2
//!           └─ relay of host 3 ─┬─ proxy of host 3
//!                               └─ proxy of host 4
//! ```
//!
//! Each child is given a [`Subtree`]. With one host it is that host's proxy. With more it is a *relay*, which
//! starts children of its own, and acts to its parent as if it were one proxy with all their ranks.

mod agent;
mod children;
mod handshake;
mod link;
mod relay;
mod siblings;
mod step;
mod subtree;

pub(crate) use self::agent::{AgentCommand, leave_step};
pub(crate) use self::children::{Children, Parent};
pub use self::relay::{PROXY_SUBCOMMAND, STEP_SUBCOMMAND, serve_as_proxy, serve_in_step};
pub(crate) use self::siblings::Sibling;
pub(crate) use self::step::node_list;
pub(crate) use self::subtree::{HostShare, Subtree};
