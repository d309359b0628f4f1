//! The tool interface's events, their source, and the enumeration that names their elements.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_int, c_void};

use weft_comm::Info;
use weft_comm::events::{Event, now};

use crate::abi::{StoredHandle, abi};
use crate::arguments::{ArrayOut, Optional, OptionalHandle, Out, SizedText, ValueOut};
use crate::tools::events::{
    self, Callback, DroppedHandler, FreeCallback, Registration, SOURCE, TYPES,
};
use crate::tools::{Refusal, Result, entry, index_of};

/// The name and the place of each element. Every type of event has the same.
const ELEMENTS: [(&str, std::ops::Range<usize>); 3] =
    [("source", 0..4), ("tag", 4..8), ("bytes", 8..16)];

/// The handle of the enumeration that names [`ELEMENTS`].
const ENUMERATION: usize = 3;

const SOURCES: [(&str, &str); 1] = [("matcher", "Where this rank's messages meet its receives.")];

fn bytes_of(Event { envelope, bytes, .. }: Event) -> Vec<u8> {
    [&envelope.source.to_ne_bytes()[..], &envelope.tag.to_ne_bytes(), &(bytes as u64).to_ne_bytes()]
        .concat()
}

fn check_enumeration(handle: usize) -> Result<()> {
    (handle == ENUMERATION).then_some(()).ok_or(Refusal(abi().T_ERR_INVALID_HANDLE))
}

/// Implements `MPI_T_enum_get_info`.
pub fn t_enum_get_info(handle: usize, number: Optional<c_int>, name: SizedText) -> Result<()> {
    check_enumeration(handle)?;
    number.set(ELEMENTS.len() as c_int);
    Ok(name.set("message")?)
}

/// Implements `MPI_T_enum_get_item`.
pub fn t_enum_get_item(
    handle: usize,
    index: c_int,
    value: Optional<c_int>,
    name: SizedText,
) -> Result<()> {
    check_enumeration(handle)?;
    name.set(entry(&ELEMENTS, index)?.0)?;
    value.set(index);
    Ok(())
}

/// Implements `MPI_T_source_get_num`.
pub fn t_source_get_num(number: Out<c_int>) -> Result<()> {
    number.set(SOURCES.len() as c_int);
    Ok(())
}

/// Implements `MPI_T_source_get_info`.
pub fn t_source_get_info(
    index: c_int,
    name: SizedText,
    description: SizedText,
    ordering: Optional<c_int>,
    ticks_per_second: Optional<i64>,
    most_ticks: Optional<i64>,
    info: OptionalHandle,
) -> Result<()> {
    let source = entry(&SOURCES, index)?;
    name.set(source.0)?;
    description.set(source.1)?;
    ordering.set(abi().T_SOURCE_ORDERED);
    ticks_per_second.set(1_000_000_000);
    most_ticks.set(i64::MAX);
    Ok(info.set_empty_info()?)
}

/// Implements `MPI_T_source_get_timestamp`.
pub fn t_source_get_timestamp(index: c_int, time: Out<i64>) -> Result<()> {
    entry(&SOURCES, index).map(|_| time.set(now()))
}

/// Implements `MPI_T_event_get_num`.
pub fn t_event_get_num(number: Out<c_int>) -> Result<()> {
    number.set(TYPES.len() as c_int);
    Ok(())
}

/// Implements `MPI_T_event_get_index`.
pub fn t_event_get_index(name: &CStr, index: Out<c_int>) -> Result<()> {
    index_of(&TYPES, |it| it.1.as_bytes() == name.to_bytes()).map(|it| index.set(it))
}

/// Implements `MPI_T_event_get_info`.
#[expect(clippy::too_many_arguments, reason = "they are MPI's")]
pub fn t_event_get_info(
    index: c_int,
    name: SizedText,
    verbosity: Optional<c_int>,
    datatypes: ArrayOut<StoredHandle>,
    displacements: ArrayOut<isize>,
    (room, number): (usize, Optional<c_int>),
    enumeration: Optional<usize>,
    info: OptionalHandle,
    description: SizedText,
    bind: Optional<c_int>,
) -> Result<()> {
    let (event, abi) = (entry(&TYPES, index)?, abi());
    name.set(event.1)?;
    description.set(event.2)?;
    verbosity.set(abi.T_VERBOSITY_USER_BASIC);
    // Each array may be NULL, which is the only way in which these fail.
    _ = datatypes.fill_handles(&[abi.INT, abi.INT, abi.COUNT][..room.min(ELEMENTS.len())]);
    _ = displacements.fill(room, ELEMENTS.map(|(_, place)| place.start as isize));
    number.set(ELEMENTS.len() as c_int);
    enumeration.set(ENUMERATION);
    bind.set(abi.T_BIND_MPI_COMM);
    Ok(info.set_empty_info()?)
}

/// Implements `MPI_T_event_handle_alloc`.
pub fn t_event_handle_alloc(index: c_int, context: u64, _: Info, handle: Out<usize>) -> Result<()> {
    let kind = entry(&TYPES, index)?.0;
    let registration = Registration { kind, context, callbacks: BTreeMap::new(), on_dropped: None };
    handle.set(events::change(|all| all.insert(registration)));
    Ok(())
}

/// Implements `MPI_T_event_handle_free`.
pub fn t_event_handle_free(
    handle: usize,
    data: *mut c_void,
    on_free: Option<FreeCallback>,
) -> Result<()> {
    events::free(handle, on_free, data)
}

fn change(handle: usize, work: impl FnOnce(&mut Registration)) -> Result<()> {
    events::change(|all| all.get(handle).map(work))
}

/// Implements `MPI_T_event_handle_set_info`.
///
/// There are no hints for events.
pub fn t_event_handle_set_info(handle: usize, _: Info) -> Result<()> {
    change(handle, |_| {})
}

/// Implements `MPI_T_event_handle_get_info`.
pub fn t_event_handle_get_info(handle: usize, info: OptionalHandle) -> Result<()> {
    change(handle, |_| {})?;
    Ok(info.set_empty_info()?)
}

/// Implements `MPI_T_event_callback_set_info`.
pub fn t_event_callback_set_info(handle: usize, _safety: c_int, hints: Info) -> Result<()> {
    t_event_handle_set_info(handle, hints)
}

/// Implements `MPI_T_event_callback_get_info`.
pub fn t_event_callback_get_info(
    handle: usize,
    _safety: c_int,
    info: OptionalHandle,
) -> Result<()> {
    t_event_handle_get_info(handle, info)
}

/// Implements `MPI_T_event_register_callback`.
pub fn t_event_register_callback(
    handle: usize,
    safety: c_int,
    _: Info,
    data: *mut c_void,
    callback: Option<Callback>,
) -> Result<()> {
    change(handle, |it| match callback {
        Some(callback) => _ = it.callbacks.insert(safety, (callback, data as usize)),
        None => _ = it.callbacks.remove(&safety),
    })
}

/// Implements `MPI_T_event_set_dropped_handler`.
pub fn t_event_set_dropped_handler(handle: usize, handler: Option<DroppedHandler>) -> Result<()> {
    change(handle, |it| it.on_dropped = handler)
}

/// Implements `MPI_T_event_read`.
pub fn t_event_read(instance: usize, element: c_int, value: ValueOut) -> Result<()> {
    let bytes = bytes_of(events::instance(instance)?);
    entry(&ELEMENTS, element).map(|(_, place)| value.set(&bytes[place.clone()]))
}

/// Implements `MPI_T_event_copy`.
pub fn t_event_copy(instance: usize, value: ValueOut) -> Result<()> {
    events::instance(instance).map(|event| value.set(&bytes_of(event)))
}

/// Implements `MPI_T_event_get_timestamp`.
pub fn t_event_get_timestamp(instance: usize, time: Out<i64>) -> Result<()> {
    events::instance(instance).map(|event| time.set(event.time))
}

/// Implements `MPI_T_event_get_source`.
pub fn t_event_get_source(instance: usize, source: Out<c_int>) -> Result<()> {
    events::instance(instance).map(|_| source.set(SOURCE))
}
