//! Messages that hold any value that serde can write. They are MessagePack.

use std::panic::{catch_unwind, resume_unwind};

use serde::Serialize;
use serde::de::DeserializeOwned;
use weft_comm::{CallKind, TypeHash, error};

use crate::derived::Hash;
use crate::element::{lend, lend_mut, zeroed_vec};
use crate::{Communicator, Destination, Result, Root, Shares, Source, Status};

const VALUE: TypeHash = TypeHash(Hash::of("a serialized value").finish());

impl Communicator {
    /// Sends `value`, for [`recv_value`](Self::recv_value). The format cannot tell `Some(None)` or
    /// `Some(())` from `None`.
    ///
    /// ```
    /// # use std::collections::BTreeMap;
    /// # weft::with_ranks(2, |world| {
    /// let index = BTreeMap::from([("weft".to_string(), vec![Some(1), None])]);
    /// match world.rank() {
    ///     0 => world.send_value(1, &index)?,
    ///     _ => assert_eq!(index, world.recv_value(0)?),
    /// }
    /// # Ok(()) })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn send_value(
        &self,
        to: impl Into<Destination>,
        value: &(impl Serialize + ?Sized),
    ) -> Result<()> {
        self.call("send_value", || {
            let ((to, tag, mode), bytes) = (to.into().resolve()?, encode(value)?);
            // SAFETY: the send ends before the bytes are dropped.
            self.inner.send(&unsafe { lend(bytes.as_slice()) }.typed(VALUE), to, tag, mode)
        })
    }

    /// Receives a value. One that is not a `T` is an error, and stays for a later receive.
    pub fn recv_value<T: DeserializeOwned>(&self, from: impl Into<Source>) -> Result<T> {
        self.recv_value_with_status(from).map(|(value, _)| value)
    }

    /// As [`recv_value`](Self::recv_value), and says where the message came from.
    pub fn recv_value_with_status<T: DeserializeOwned>(
        &self,
        from: impl Into<Source>,
    ) -> Result<(T, Status)> {
        self.call("recv_value", || {
            let ((from, tag), runtime) = (from.into().resolve()?, self.runtime());
            let message = self.inner.mprobe(from, tag, VALUE)?;
            let mut bytes = match zeroed_vec::<u8>(message.status().length.bytes()) {
                Ok(bytes) => bytes,
                Err(error) => {
                    runtime.put_back(message);
                    return Err(error);
                }
            };
            let undo = message.undo();
            // SAFETY: the receive ends before the bytes are touched.
            let status = runtime.mrecv(message, &unsafe { lend_mut(&mut bytes) }).result()?;
            let decoded = catch_unwind(|| decode(&bytes));
            if !matches!(decoded, Ok(Ok(_))) {
                runtime.put_back(undo(bytes));
            }
            Ok((decoded.unwrap_or_else(|panic| resume_unwind(panic))?, Status(status)))
        })
    }

    /// Gives every rank the `value` of `root`.
    pub fn broadcast_value<T: Serialize + DeserializeOwned>(
        &self,
        root: impl Into<Root>,
        value: &mut T,
    ) -> Result<()> {
        let root = root.into();
        self.collective(CallKind::TwoOperations, "broadcast_value", || {
            let role = self.inner.role(root.resolve())?;
            let encoded = if role.is_root { encode(value)? } else { Vec::new() };
            let mut len = encoded.len();
            self.broadcast(root, &mut len)?;
            let mut bytes = if role.is_root { encoded } else { zeroed_vec(len)? };
            self.broadcast(root, &mut bytes)?;
            if role.is_leaf && !role.is_root {
                *value = decode(&bytes)?;
            }
            Ok(())
        })
    }

    /// Returns every peer's `value`, in rank order.
    pub fn all_gather_values<T: Serialize + DeserializeOwned>(&self, value: &T) -> Result<Vec<T>> {
        self.collective(CallKind::TwoOperations, "all_gather_values", || {
            let mine = encode(value)?;
            let lens = self.all_gather(&mine.len())?;
            let mut all = zeroed_vec(lens.iter().sum())?;
            self.all_gather_into(&mine, (&mut all, Shares::Counts(&lens)))?;
            let mut rest = all.as_slice();
            lens.iter().map(|&len| decode(rest.split_off(..len).unwrap_or_default())).collect()
        })
    }
}

fn encode(value: &(impl Serialize + ?Sized)) -> Result<Vec<u8>> {
    rmp_serde::to_vec_named(value)
        .map_err(|cause| error!(Conversion, "the value cannot be serialized: {cause}"))
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    rmp_serde::from_slice(bytes).map_err(|cause| {
        let wanted = std::any::type_name::<T>();
        error!(
            Type,
            "what was sent is no {wanted} ({cause}): receive it with the type that was sent"
        )
    })
}
