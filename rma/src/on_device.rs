//! Accesses whose buffers or whose target are on a device. Each end works on a copy in host memory.

use std::sync::Arc;

use weft_core::datatype::Stripe;
use weft_core::gpu::Lane;
use weft_core::{Data, Datatype, HostCopy, MemoryKind, PROC_NULL, Request, Result};

use crate::update::{Change, TargetUpdate};
use crate::{Completed, Races, RmaOperation, Shared, TargetBuffer, Window, apply};

/// Whether `memory` is on a device. Fails if it is in no memory.
pub fn is_on_device(memory: *mut [u8]) -> Result<bool> {
    if memory.is_null() || !weft_core::gpu::may_be_in_use() {
        return Ok(false);
    }
    // SAFETY: no byte is touched.
    let data = unsafe { Data::from_raw(memory.cast(), memory.len(), Datatype::BYTE) }?;
    Ok(data.located()?.kind() == MemoryKind::Device)
}

impl Window {
    /// Begins an access that is instrumented, or whose buffers may be on a device.
    #[cold]
    #[inline(never)]
    pub(crate) fn begin_located(
        &self,
        races: Races,
        operation: RmaOperation<'_>,
        target_buffer: &TargetBuffer,
        request: Option<Completed>,
    ) -> Result<Request> {
        let bytes = target_buffer.count.saturating_mul(target_buffer.datatype.size());
        self.comm().runtime().count_bytes(|| bytes);
        if target_buffer.rank == PROC_NULL {
            return Ok(Request::DONE);
        }
        let (operand, fetched) = operation.sides();
        if self.comm().is_checked() {
            [operand, fetched]
                .into_iter()
                .flatten()
                .try_for_each(|it| self.check_type(it, target_buffer))?;
        }
        let expected = match operation {
            RmaOperation::CompareAndSwap { expected, .. } => Some(expected),
            _ => None,
        };
        let copy = |data: Option<&Data>| data.map_or(Ok(None), HostCopy::of);
        let copies = [copy(operand)?, copy(expected)?, copy(fetched)?];
        if copies.iter().all(Option::is_none) {
            let target = self.shared.targets.by_index(target_buffer.rank);
            if target
                .and_then(|it| self.try_fast_path(races, it, operation, target_buffer))
                .is_some()
            {
                return Ok(Request::DONE);
            }
            return self.begin_any(races, operation, target_buffer, request);
        }
        copies[..2].iter().flatten().try_for_each(HostCopy::load)?;
        let [operand, expected, fetched] =
            copies.each_ref().map(|it| it.as_ref().map(HostCopy::data));
        let on_host = match operation {
            RmaOperation::Put(data) => RmaOperation::Put(operand.unwrap_or(data)),
            RmaOperation::Get(data) => RmaOperation::Get(fetched.unwrap_or(data)),
            RmaOperation::Accumulate(data, op) => {
                RmaOperation::Accumulate(operand.unwrap_or(data), op)
            }
            RmaOperation::Fetch(data, op, found) => {
                RmaOperation::Fetch(operand.unwrap_or(data), op, fetched.unwrap_or(found))
            }
            RmaOperation::CompareAndSwap { new, expected: old, found } => {
                RmaOperation::CompareAndSwap {
                    new: operand.unwrap_or(new),
                    expected: expected.unwrap_or(old),
                    found: fetched.unwrap_or(found),
                }
            }
        };
        let running = self.begin_any(races, on_host, target_buffer, Some(Completed::AtTarget))?;
        // It holds all the copies until the access has ended.
        let store = move || copies.last().into_iter().flatten().try_for_each(|it| it.store(bytes));
        if running.is_done() {
            return store().map(|()| running);
        }
        let (shared, is_observed) = (Arc::clone(&self.shared), request.is_some());
        Ok(self.shared.spawn_operation(target_buffer.rank, (is_observed, true), async move {
            let completion = shared.channel.worker().completion(running).await;
            completion.result().and_then(|_| store())
        }))
    }
}

impl Shared {
    /// Applies `update` to the stripes if they are on a device, and returns the bytes that it has fetched.
    /// Only the server touches such memory, so it needs no lock for atomic accesses.
    pub(crate) async fn apply_on_device(
        &self,
        update: TargetUpdate,
        stripes: &[Stripe],
        operand: &[u8],
    ) -> Result<Option<Vec<u8>>> {
        let blocks = |it: &Stripe| Datatype::BYTE.strided(it.count, it.len, it.stride);
        let blocks = stripes.iter().map(blocks).collect::<Result<Vec<_>>>()?;
        let all =
            Datatype::structure(stripes.iter().zip(&blocks).map(|(it, of)| (1, it.offset, of)))?;
        // SAFETY: the stripes lie in the window, and the origin has an epoch open.
        let Some(copy) =
            HostCopy::of(&unsafe { Data::from_raw(self.origin_of_offsets(), 1, all) }?)?
        else {
            return Ok(None);
        };
        let worker = self.channel.worker();
        let run = async |lane| {
            // SAFETY: the request is awaited at once.
            let request = worker.with(|engine| unsafe { engine.start_host_copy(&copy, lane) });
            worker.completion(request).await.result().map(drop)
        };
        if update.fetches || update.change != Change::Replace {
            run(Lane::ToHost).await?;
        }
        let len = copy.data().bytes();
        let mut fetched = vec![0; if update.fetches { len } else { 0 }];
        let whole = std::iter::once(Stripe { offset: 0, len, stride: 0, count: 1 });
        // SAFETY: the copy has the stripes' bytes, and nothing else uses it.
        unsafe {
            let elements = (copy.data().start(), whole, len);
            apply::to_stripes(
                (update, Races::Excluded),
                elements,
                operand,
                &mut fetched,
                &mut Vec::new(),
            );
        }
        if update.change != Change::Keep {
            run(Lane::ToDevice).await?;
        }
        Ok(Some(fetched))
    }
}
