//! Chooses between UCX and libfabric, by starting them and seeing what each makes of the host's NICs.

use crate::Result;

/// What a running library makes of the host's best NIC, from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NicUse {
    /// It uses TCP, though the host has an RDMA device.
    Unused,
    /// It uses RDMA, but not through the provider that is made for the fabric.
    Generic,
    Full,
}

/// Which library is tried first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Preference {
    /// The user has set up UCX, so it serves if it starts at all.
    UcxAsConfigured,
    Ucx,
    Libfabric,
}

/// Starts the preferred library, and the other too unless the first makes full use of the NIC. Keeps the
/// better one, or UCX if they are equal. If neither starts, the error is the preferred one's.
pub fn best<T>(
    preference: Preference,
    ucx: &dyn Fn() -> Result<T>,
    ofi: &dyn Fn() -> Result<T>,
    nic_use: impl Fn(&T) -> NicUse,
) -> Result<T> {
    let is_ucx_first = preference != Preference::Libfabric;
    let (first, second) = if is_ucx_first { (ucx, ofi) } else { (ofi, ucx) };
    match first() {
        Ok(first)
            if preference == Preference::UcxAsConfigured || nic_use(&first) == NicUse::Full =>
        {
            Ok(first)
        }
        Ok(first) => {
            let is_better =
                |second: &T| (nic_use(second), !is_ucx_first) > (nic_use(&first), is_ucx_first);
            Ok(second().ok().filter(is_better).unwrap_or(first))
        }
        Err(error) => {
            weft_log::info!("trying the other network library, since {error}");
            second().map_err(|_| error)
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::NicUse::{Full, Generic, Unused};
    use super::Preference::{Libfabric, Ucx, UcxAsConfigured};
    use super::*;
    use crate::Error;

    #[test]
    fn the_library_that_makes_more_of_the_nic_is_kept_and_no_other_is_loaded_without_need() {
        for (preference, ucx, ofi, started, kept) in [
            (Ucx, Some(Full), Some(Full), "ucx", "ucx"),
            (Ucx, Some(Unused), Some(Full), "ucx ofi", "ofi"),
            (Ucx, Some(Unused), Some(Unused), "ucx ofi", "ucx"),
            (Ucx, None, Some(Unused), "ucx ofi", "ofi"),
            (UcxAsConfigured, Some(Unused), Some(Full), "ucx", "ucx"),
            (Libfabric, Some(Generic), Some(Full), "ofi", "ofi"),
            (Libfabric, Some(Generic), Some(Generic), "ofi ucx", "ucx"),
            (Libfabric, Some(Unused), Some(Generic), "ofi ucx", "ofi"),
            (Libfabric, Some(Unused), None, "ofi ucx", "ucx"),
            (Libfabric, None, None, "ofi ucx", "no ofi"),
        ] {
            let log = RefCell::new(Vec::new());
            let start = |name: &'static str, nic_use: Option<NicUse>| {
                log.borrow_mut().push(name);
                nic_use.map(|it| (name, it)).ok_or(Error::Refused(format!("no {name}")))
            };
            let chosen = best(preference, &|| start("ucx", ucx), &|| start("ofi", ofi), |it| it.1);
            let chosen = chosen.map_or_else(|error| error.to_string(), |it| it.0.into());
            assert!(
                log.take().join(" ") == started && chosen.ends_with(kept),
                "{preference:?} {ucx:?} {ofi:?}"
            );
        }
    }
}
